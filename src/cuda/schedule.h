// How the threads of a block share a sweep, and where its local buffers live.
//
// Every thread works on packs: runs of neighbouring elements along the sweep's last dim, which move
// in 16-byte accesses where they are aligned. `threads_along` threads share that dim, and the rest
// of the block takes other points of the outer dims. So a short row takes part of a warp, a long
// one the whole block, and no schedule needs tuning.
#pragma once

#include <map>

#include "ir/program.h"

namespace tegula::cuda {

inline constexpr int kBlockThreads = 256;
/// 16 bytes of the 16-bit floats. The prelude's reduce.h has this number and the lane count too.
inline constexpr int kPackSize = 8;
/// One lane for each element that a block holds at once. A chunk is 16 loads for each thread.
inline constexpr ir::ReductionTree kTree = {int64_t{kBlockThreads} * kPackSize, 32768,
                                            ir::Fold::Neighbours};
/// How many registers of each thread may hold values between sweeps.
inline constexpr int kMostKeptRegisters = 64;

struct ThreadMap {
  explicit ThreadMap(const ir::Node& sweep);

  /// A reduction whose neighbouring threads take neighbouring columns, not neighbouring packs.
  bool across_columns;
  int pack;
  int threads_along;
  /// The most that the outer dims can be.
  ir::Shape outer;
  /// How many turns a thread takes over the outer dims, and along the last, at the most.
  ir::Expr outer_steps;
  ir::Expr inner_steps;

  int threads_across() const { return kBlockThreads / threads_along; }
  /// How many elements one thread sees in all.
  ir::Expr slots() const { return outer_steps * inner_steps * pack; }
};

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
};

/// A buffer whose every element is read by the thread that wrote it goes in registers; else in
/// shared memory; and what fits neither in the block's piece of device memory.
LocalMemory place_locals(const ir::Program& program, const ir::Block& sweeps);

}  // namespace tegula::cuda
