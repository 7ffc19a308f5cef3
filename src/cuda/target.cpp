// A GPU as the shared passes see it. No figure here has been fitted to measurements: they come from
// the cards' specifications.
#include "cuda/target.h"

#include <algorithm>
#include <bit>

#include "codegen/budget.h"
#include "cuda/staging.h"
#include "cuda/thread_map.h"
#include "passes/blocks.h"
#include "support/text.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// Two packs for each thread keep enough loads in flight.
constexpr int64_t kTileElements = 2 * kTree.lanes;
/// The side of a tile that is transposed. Of columns that are only reduced, a warp spans a block.
constexpr double kTransposedSide = 64;

/// An H100's: 3 TB/s over 132 multiprocessors, each of which issues four warps in a cycle.
constexpr Rates kRates = {.instruction_ns = 0.14,
                          .byte_ns = {0.005, 0.025, 0.044},
                          .jump_ns = {0, 0, 0},
                          .picks_at_once = 1,
                          .usable_cache = 0.5,
                          .launch_ns = 3000,
                          .iteration_ns = 20,
                          .exposed_share = 0.2,
                          .set_span_bytes = 0,
                          .loop = 0,
                          .tail = 0,
                          .fold = 10,
                          .call = 0,
                          .by_lane = 4,
                          .shuffle = 4,
                          .division = 10,
                          .transpose = 4,
                          .by_far_lane = 8,
                          .band = 1,
                          .widest_dense = 0,
                          .scan = 1,
                          .sort = 10,
                          .shortest_side = 16,
                          .short_run = 2 * kWarpThreads,
                          .near_runs = 2,
                          .tail_lane_runs = 2,
                          .fewest_folded = kWarpThreads / 2.0,
                          .widest_source = 4};

/// A tile lives in registers, so its extents are constants, and a row of a run-time width is a
/// whole one.
std::vector<Schedule> candidates(const KernelFacts& kernel, const Target& /*target*/) {
  Schedule schedule{.tiling = kernel.tiling, .dims = kernel.dims, .kept_bytes = INT64_MAX};
  int64_t row = 1;
  for (const Part& part : kernel.parts)
    row = std::max(row, part.row_elements.constant().value_or(kTileElements));
  if (kernel.tiling == Schedule::Tiling::Product) {
    schedule.blocks = matmul_tile(kernel.product, kernel.operand);
  } else if (kernel.tiling == Schedule::Tiling::Lanes) {
    schedule.blocks = {static_cast<int64_t>(
        std::bit_floor<uint64_t>(std::max<int64_t>(kTileElements / 4 / row, 1)))};
  } else {
    const bool only_reduces =
        kernel.has_inner_dims() && std::ranges::all_of(kernel.parts, [](const Part& part) {
          return part.inner.size() == (part.reduces ? 1 : 0);
        });
    Blocks blocks(kernel);
    schedule.transposes = false;
    for (const Flow* flow : kernel.main_flows()) {
      const std::optional<size_t> dim = contiguous_row_dim(kernel, *flow);
      if (!dim || std::none_of(flow->strides.begin() + static_cast<std::ptrdiff_t>(*dim) + 1,
                               flow->strides.end(), std::mem_fn(&Stride::moves)))
        continue;
      blocks.widen(*dim, only_reduces ? kWarpThreads : kTransposedSide);
      schedule.transposes = !kernel.has_inner_dims();
    }
    blocks.fill(kernel.row_elements() * static_cast<double>(kTileElements) /
                static_cast<double>(row));
    schedule.blocks = blocks.shape();
  }
  return {schedule};
}

/// Reductions keep a row in registers. A sort goes through memory once for each doubling of its
/// runs, and in one block; a chunk's two planes fit in shared memory.
Selection selection(double row_length, int64_t count) {
  constexpr int64_t kMostReductions = 16;
  constexpr int64_t kChunk = 2048;
  if (count <= kMostReductions) return {.by_reductions = true};
  return {.chunk = row_length > 2 * kChunk && count <= kChunk / 8 ? kChunk : 0};
}

}  // namespace

Machine machine_for(int architecture, std::optional<int> multiprocessors) {
  struct Card {
    int architecture, multiprocessors;
    int64_t shared_kb, cache_mb;
  };
  // A100, A40, L40S, H100, B200 and RTX 5090.
  constexpr std::array<Card, 6> kCards = {{{80, 108, 164, 40},
                                           {86, 84, 100, 6},
                                           {89, 142, 100, 96},
                                           {90, 132, 228, 50},
                                           {100, 148, 228, 126},
                                           {120, 170, 100, 96}}};
  Card card = kCards[0];
  for (const Card& each : kCards) {
    if (each.architecture <= architecture) card = each;
  }
  constexpr int64_t kSectorBytes = 32;
  return {{text("sm_", architecture)},
          multiprocessors.value_or(card.multiprocessors),
          kWarpThreads,
          kSectorBytes,
          card.shared_kb << 10,
          card.cache_mb << 20};
}

Target target_for(int architecture, std::optional<int> multiprocessors) {
  return {.machine = machine_for(architecture, multiprocessors),
          .tree = kTree,
          .rates = kRates,
          // NVRTC takes several times as long for a kernel as the host's compiler.
          .budget = codegen::budget_for(20'000),
          .temporaries = {12, 40, 12, 12},
          .converts_to_fp8 = architecture >= 89,
          .candidates = candidates,
          .selection = selection,
          .written = [](const Node&, const Target&) { return Schedule{.kept_bytes = INT64_MAX}; }};
}

}  // namespace tegula::cuda
