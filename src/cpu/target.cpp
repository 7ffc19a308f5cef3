#include "cpu/target.h"

#include "codegen/budget.h"
#include "cpu/candidates.h"
#include "support/float_environment.h"

namespace tegula::cpu {
namespace {

/// Fitted to kernels on Zen 3, and to earlier measurements on Zen 4. Only their ratios matter.
passes::Rates rates_for(const passes::Machine& machine) {
  const double lanes = machine.lanes;
  return {
      // Cores issue about three vector instructions in a cycle, or two of 512 bits.
      .instruction_ns = machine.lanes == 16 ? 0.18 : 0.12,
      .byte_ns = {0.012, 0.03, 0.075},
      .jump_ns = {0.5, 6, 20},
      .picks_at_once = 3,
      .usable_cache = 0.5,
      // Waking a spinning team of threads and joining it.
      .launch_ns = 1000,
      .iteration_ns = 10,
      .least_turns = 1,
      .exposed_share = 0.7,
      // A page: above that, the system chooses the sets.
      .set_span_bytes = 4096,
      .loop = 6,
      // AVX2 has masks for few kinds of access.
      .tail = machine.lanes == 16 ? 6.0 : 12.0,
      .fold = 24,
      .call = 150,
      .by_lane = 3 * lanes,
      .shuffle = 3,
      .division = 30,
      // Some of that is waiting, since a copy does not hide behind arithmetic.
      .transpose = 11,
      // Lanes that each have a cache line to themselves seldom find it in the nearest cache.
      .by_far_lane = 6 * lanes,
      .band = 4,
      .widest_dense = 128,
      .scan = 2,
      .sort = 8,
      .step = 40,
      .shortest_side = 2,
      .short_run = 2 * lanes,
      .near_runs = 2,
      .tail_lane_runs = 2,
      .fewest_folded = lanes / 2,
      .widest_source = 4,
  };
}

passes::Selection selection(double row_length, int64_t count) {
  // On Zen 3, each further reduction takes 0.16 ns for each key, and the routine 300 ns more for a
  // row than the first does. Short rows tie at 16.
  constexpr int64_t kMostReductions = 16;
  constexpr double kMostKeysReducedAgain = 2048;
  // These keys take 256 KB, which leaves room in the second cache.
  constexpr int64_t kChunk = 1 << 15;
  if (count <= kMostReductions &&
      static_cast<double>(count - 1) * row_length <= kMostKeysReducedAgain)
    return {.by_reductions = true};
  return {.chunk = row_length > 2 * kChunk && count <= kChunk / 64 ? kChunk : 0};
}

}  // namespace

double round_trip_instructions(const passes::Target& target, size_t level) {
  return 2.0 * itemsize(float32) * target.machine.lanes * target.rates.byte_ns.at(level) /
         target.rates.instruction_ns;
}

passes::Target target_for(const passes::Machine& machine) {
  const DefaultFloatEnvironment environment;
  passes::Target target{
      .machine = machine,
      .tree = kTree,
      .rates = rates_for(machine),
      .budget = codegen::budget_for(4000, 1.25),
      // A compare-and-swap for each element made index_add 13 times as slow as PyTorch's.
      .orders_scatters = true,
      .converts_int32_to_bf16 = true,
      // Beyond a few vectors, a run-time length costs little.
      .longest_fixed_size = 64,
      .candidates = candidates,
      .selection = selection,
      .written = written_schedule};
  // The users of a shared value mostly land in its own kernel, and find it in a cache. A broadcast
  // one needs a kernel of its own.
  const double near = 2 * round_trip_instructions(target, 0);
  target.temporaries = {near, round_trip_instructions(target, 2), near};
  return target;
}

}  // namespace tegula::cpu
