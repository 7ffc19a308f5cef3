// How the threads of a block share an ordinary sweep.
//
// Every thread works on packs: runs of neighbouring elements along the sweep's last dim, which move
// in 16-byte accesses where they are aligned. `threads_along` threads share that dim, and the rest
// of the block takes other points of the outer dims. So a short row takes part of a warp, a long
// one the whole block, and no schedule needs tuning.
#pragma once

#include "cuda/prelude/sizes.h"
#include "ir/program.h"

namespace tegula::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kMostThreads = 256;
using simt::kPackSize;
/// A smaller block can reduce only what it holds at once. A chunk is 16 loads for each thread.
inline constexpr ir::ReductionTree kTree = {simt::kTreeLanes, 32768, ir::Fold::Neighbours};
static_assert(simt::kTreeLanes == kMostThreads * kPackSize && simt::kScanChunk == ir::kScanChunk);

struct ThreadMap {
  ThreadMap(const ir::Node& sweep, int block_threads);

  int threads;
  /// A reduction whose neighbouring threads take neighbouring columns, not neighbouring packs.
  bool across_columns;
  int pack;
  int threads_along;
  /// The most that the outer dims can be.
  ir::Shape outer;
  /// How many turns a thread takes over the outer dims, and along the last, at the most.
  ir::Expr outer_steps;
  ir::Expr inner_steps;

  int threads_across() const { return threads / threads_along; }
  /// How many elements one thread sees in all.
  ir::Expr slots() const { return outer_steps * inner_steps * pack; }

  bool operator==(const ThreadMap&) const = default;
};

}  // namespace tegula::cuda
