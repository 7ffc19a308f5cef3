#include "cuda/thread_map.h"

#include <algorithm>
#include <bit>

#include "passes/extents.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// As many loads of a column are in flight.
constexpr int kMostLanesAtOnce = 4;
/// A long column is shared by at least this many threads, or each would have too deep a tree.
constexpr int kFewestThreadsDown = 8;
/// For the totals of a thread's columns.
constexpr int kMostTotalRegisters = 128;

/// How many totals wait while that many branches are joined.
int levels_for(int branches) { return std::bit_width(static_cast<unsigned>(branches)) - 1; }

}  // namespace

int power_of_two_for(const Expr& count, int64_t limit) {
  const int64_t wanted = std::clamp<int64_t>(count.constant().value_or(limit), 1, limit);
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(wanted)));
}

ThreadMap::ThreadMap(const Node& sweep, int block_threads)
    : threads(block_threads),
      across_columns(sweep.vector_axis + 1 != static_cast<int>(sweep.shape.size())),
      pack(1),
      threads_along(1),
      outer(passes::capacity_of(sweep.shape)) {
  for (const Node* node : sweep.body) {
    if (node->op == Op::Reduce && !node->order.is_tree()) order = node->order;
  }
  const Expr length = outer.back();
  outer.pop_back();
  across_columns ? share_columns(sweep, length) : share_rows(sweep, length);
  outer_steps = ceil_div(element_count(outer), threads_across());
  inner_steps = ceil_div(length, threads_along * pack);
}

/// A pack is as many lanes, or else the run of one.
void ThreadMap::share_rows(const Node& sweep, const Expr& length) {
  const auto has = [&](Op op) { return std::ranges::count(sweep.body, op, &Node::op) > 0; };
  // Atomics go one by one, so it is neighbouring threads that must take neighbouring elements.
  const int64_t widest = has(Op::Atomic) && !has(Op::Reduce) ? 1 : kPackSize;
  pack = order.run > 1 ? static_cast<int>(order.run)
                       : power_of_two_for(length, std::min(widest, order.lanes));
  threads_along = power_of_two_for(ceil_div(length, pack),
                                   std::min<int64_t>(threads, order.lanes * order.run / pack));
}

void ThreadMap::share_columns(const Node& sweep, const Expr& length) {
  int narrowest = itemsize(float64);
  int words = 0;
  for (const Node* node : sweep.body) {
    if (node->op == Op::Load && node->map.uses_axis(sweep.vector_axis))
      narrowest = std::min(narrowest, itemsize(node->dtype));
    if (node->op == Op::Reduce) words += itemsize(node->dtype) == 8 ? 2 : 1;
  }
  const Expr columns = outer.back();
  const int lanes = power_of_two_for(ceil_div(length, order.run), order.lanes);
  for (pack = power_of_two_for(columns, std::min(kPackSize, kWidestAccessBytes / narrowest));;
       pack /= 2) {
    outer.back() = ceil_div(columns, pack);
    const int spare = threads / power_of_two_for(element_count(outer), threads);
    const int wanted = std::min(lanes / kMostLanesAtOnce, kFewestThreadsDown);
    threads_along = std::min(std::max(spare, wanted), lanes);
    lanes_at_once = std::min(lanes / threads_along, order.run > 1 ? 1 : kMostLanesAtOnce);
    most_groups = lanes / threads_along / lanes_at_once;
    const int each = (lanes_at_once + levels_for(most_groups)) * words;
    if (pack == 1 || pack * each <= kMostTotalRegisters) return;
  }
}

}  // namespace tegula::cuda
