#pragma once

#include "ir/program.h"

namespace tegula::ir {

/// How far a program has come. Each stage keeps the guarantees of those before it.
enum class Stage : uint8_t {
  Traced,
  Lowered,    ///< no Forget, no promise, and no Parallel inside another
  Fused,      ///< all statements are in Groups or Parallels
  Scheduled,  ///< each of those has a schedule
  Tiled,      ///< no Group or Accumulate
  LaidOut,    ///< the statements of a kernel are in Sweeps, which hold no Reindex
};

/// Checks the rules of every node, and the guarantees of `stage`. A failure is a bug of ours.
void validate(const Program& program, Stage stage = Stage::Traced);

}  // namespace tegula::ir
