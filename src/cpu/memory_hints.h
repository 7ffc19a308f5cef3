// Keeps memory busy while a kernel computes. Neither hint can change a result.
//
// A kernel of several sweeps touches memory in bursts: one sweep waits for a row, and the others
// leave the bus idle. So each sweep prefetches what another will need next. And an output too large
// for the cache is stored past it, which saves reading each line before overwriting it.
// On a 4096x4096 f32 softmax (Zen 4, 2 threads), the first took 6.1 ms to 5.1, and both to 3.4.
#pragma once

#include <map>

#include "ir/program.h"
#include "passes/machine.h"

namespace tegula::cpu {

struct Prefetch {
  int buffer;
  /// Over the axes of the sweep that issues it.
  ir::Expr offset;
  /// Whether the tile is small enough to stay in cache until it is used.
  ir::Expr condition;
};

struct MemoryHints {
  /// By sweep.
  std::map<const ir::Node*, std::vector<Prefetch>> prefetches;
  /// By buffer: the condition under which its whole vectors are streamed, if its start is aligned.
  std::map<int, ir::Expr> streamed;
};

MemoryHints plan_memory_hints(const ir::Program& program, const ir::Node& parallel,
                              const passes::Machine& machine);

}  // namespace tegula::cpu
