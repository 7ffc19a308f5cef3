// How the threads of a block share an ordinary sweep.
//
// Every thread works on packs: runs of neighbouring elements along the sweep's vector axis, which
// move in 16-byte accesses where they are aligned. `threads_along` threads share the last dim, and
// the rest of the block takes other points of the outer dims. So a short row takes part of a warp,
// a long one the whole block, and no schedule needs tuning.
#pragma once

#include "cuda/prelude/sizes.h"
#include "ir/program.h"

namespace tegula::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kMostThreads = 256;
/// Of one load or store.
inline constexpr int kWidestAccessBytes = 16;
using simt::kPackSize;
/// A smaller block can reduce only what it holds at once. A chunk is 16 loads for each thread.
inline constexpr ir::ReductionTree kTree = {simt::kTreeLanes, 32768, ir::Fold::Neighbours};
static_assert(simt::kTreeLanes == kMostThreads * kPackSize && simt::kScanChunk == ir::kScanChunk);

/// The least power of two that reaches `count`, but at most `limit`, which a run-time count gets.
int power_of_two_for(const ir::Expr& count, int64_t limit);

struct ThreadMap {
  ThreadMap(const ir::Node& sweep, int block_threads);

  int threads;
  /// A reduction whose packs, and whose neighbouring threads, take neighbouring columns.
  bool across_columns;
  /// That of its reductions within a chunk.
  ir::Order order = {kTree.lanes};
  int pack;
  int threads_along;
  /// Across columns: a thread's lanes are up to `most_groups` groups of this many.
  int lanes_at_once = 1;
  int most_groups = 1;
  /// The most that the outer dims can be. Across columns, the last of them counts packs.
  ir::Shape outer;
  /// How many turns a thread takes over the outer dims, and along the last, at the most.
  ir::Expr outer_steps;
  ir::Expr inner_steps;

  int threads_across() const { return threads / threads_along; }
  /// How many elements one thread sees in all.
  ir::Expr slots() const { return outer_steps * inner_steps * pack; }

  bool operator==(const ThreadMap&) const = default;

 private:
  void share_rows(const ir::Node& sweep, const ir::Expr& length);
  void share_columns(const ir::Node& sweep, const ir::Expr& length);
};

}  // namespace tegula::cuda
