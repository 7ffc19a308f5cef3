// Turns the tile values of each parallel iteration into sweeps (see passes/sweeps.h) for one block.
// A row is kept on chip while it fits in registers and shared memory, and streamed when it does
// not.
#include <algorithm>

#include "cuda/batches.h"
#include "cuda/schedule.h"
#include "cuda/sink_binds.h"
#include "cuda/staging.h"
#include "cuda/target.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// Each thread works out its row's scalars for itself, which costs less than a barrier.
constexpr StoragePrices kKeep = {2, 40, 60};
/// A GPU does some hundred operations in the time of one round trip to memory. A masked load is
/// such a trip itself, with a test for each element of its pack.
constexpr StoragePrices kStream = {100, 100, 100, 100};

constexpr int64_t kMostStagedBytes = int64_t{32} << 10;

/// The accesses that would not be coalesced, with a little extra for threads that a short dim
/// idles.
double cost_along(const Sweep& /*sweep*/, size_t /*dim*/, double /*runs*/, double extent,
                  std::span<const Stride> strides, const Target& /*target*/) {
  const auto apart = std::ranges::count_if(strides, [](const Stride& stride) {
    return !stride.is_indexed &&
           (stride.step > 1 || (stride.step == 0 && stride.jump > stride.run));
  });
  return static_cast<double>(extent == 1 ? apart + std::ssize(strides) : apart);
}

/// Whether a branch's lanes would leave most of the block idle, and its elements fit in shared
/// memory.
bool is_narrow(const Node& reduce) {
  const Shape shape = capacity_of(reduce.operands[0]->shape);
  const std::optional<int64_t> elements = element_count(shape).constant();
  if (reduce.order.is_tree() || reduce.order.run > 1 || elements.value_or(0) == 0) return false;
  const int64_t length = shape.back().constant_term();
  return length > reduce.order.lanes && *elements * itemsize(reduce.dtype) <= kMostStagedBytes &&
         *elements / length * reduce.order.lanes <= kTree.lanes / 4;
}

Block lay_out(Builder& builder, const Node& kernel, CostModel& model, int architecture) {
  const bool multiplies = any_node(kernel.body, Op::Matmul);
  const SweepRules rules = {
      .cost_along = cost_along,
      // An odd pitch spreads a column of a staged tile over all the banks of shared memory.
      .staging_padding = 1,
      .matmul = matmul_rules(),
      // Fragments can spread only to sweeps whose dims are still rows and columns.
      .keeps_dims = multiplies,
      .largest_staged = 2 * kTree.lanes,
      .is_narrow = is_narrow,
      .row_multiple = multiplies ? 1 : kPackSize};
  Block keep = make_sweeps(builder, kernel, kKeep, rules, model);
  if (multiplies) return separate_staging(builder, keep);
  if (kernel.note->schedule.value().kept_bytes > 0 &&
      BlockSchedule(builder.program(), keep, architecture).memory.scratch_bytes == 0)
    return keep;
  return make_sweeps(builder, kernel, kStream, rules, model);
}

}  // namespace

Program layout(const Program& tiled, const Target& target, int architecture) {
  CostModel model(target);
  const Program laid_out =
      rewrite_kernels(sink_binds(tiled), [&](Builder& builder, const Node& kernel) {
        return lay_out(builder, kernel, model, architecture);
      });
  return batch_kernels(laid_out, architecture);
}

}  // namespace tegula::cuda
