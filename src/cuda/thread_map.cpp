#include "cuda/thread_map.h"

#include <algorithm>
#include <bit>

#include "passes/extents.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// The least power of two that reaches `count`, but at most `limit`, which a run-time count gets.
int power_of_two_for(const Expr& count, int limit) {
  const int64_t wanted = std::clamp<int64_t>(count.constant().value_or(limit), 1, limit);
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(wanted)));
}

}  // namespace

ThreadMap::ThreadMap(const Node& sweep, int block_threads)
    : threads(block_threads),
      across_columns(sweep.vector_axis + 1 != static_cast<int>(sweep.shape.size())),
      outer(passes::capacity_of(sweep.shape)) {
  const Expr length = outer.back();
  outer.pop_back();
  pack = across_columns ? kPackSize : power_of_two_for(length, kPackSize);
  threads_along = power_of_two_for(ceil_div(length, pack), threads);
  if (across_columns) {
    // A whole warp across the columns keeps loads coalesced, if there are that many.
    threads_along =
        std::min(threads_along, threads / power_of_two_for(element_count(outer), kWarpThreads));
  }
  outer_steps = ceil_div(element_count(outer), threads_across());
  inner_steps = ceil_div(length, threads_along * pack);
}

}  // namespace tegula::cuda
