// Where a kernel's Local buffers live, other than in fragments.
#pragma once

#include "cuda/fragments.h"

namespace tegula::cuda {

struct Placement {
  enum class Kind : uint8_t { Registers, Shared, Scratch };

  Kind kind;
  /// For registers, how many elements each thread holds; otherwise the offset in bytes.
  ir::Expr where;
};

struct LocalMemory {
  std::map<int, Placement> buffers;
  int64_t shared_bytes = 0;
  ir::Expr scratch_bytes;

  bool is_in(Placement::Kind kind, int buffer) const {
    return buffers.contains(buffer) && buffers.at(buffer).kind == kind;
  }
};

/// A buffer whose every element is read by the thread that wrote it goes in registers; else in
/// shared memory, where the operands of matmuls come first; and what fits neither in the block's
/// piece of device memory.
LocalMemory place_locals(const ir::Program& program, const ir::Block& body, const Uses& uses,
                         const Fragments& fragments, int architecture);

}  // namespace tegula::cuda
