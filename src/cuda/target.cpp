// A GPU as the shared passes see it. No figure here has been fitted to measurements: they come from
// the cards' specifications.
#include "cuda/target.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "codegen/budget.h"
#include "cuda/products.h"
#include "cuda/staging.h"
#include "cuda/thread_map.h"
#include "passes/blocks.h"
#include "support/text.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// Two packs for each thread keep enough loads in flight.
constexpr double kTileElements = 2 * kTree.lanes;
constexpr double kTransposedSide = 64;
/// How many neighbouring columns a block may reduce or scan: from a warp's packs to one sector.
constexpr std::array kColumnSides = {64.0, 256.0, 32.0, 16.0, 8.0};

/// An H100's: 3 TB/s over 132 multiprocessors, each of which issues four warps in a cycle.
constexpr Rates kRates = {.instruction_ns = 0.14,
                          .byte_ns = {0.005, 0.025, 0.044},
                          .jump_ns = {0, 0, 0},
                          .picks_at_once = 1,
                          .usable_cache = 0.5,
                          .launch_ns = 3000,
                          .iteration_ns = 20,
                          .least_turns = 2,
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
                          .step = 100,
                          .shortest_side = 16,
                          .short_run = 2 * kWarpThreads,
                          .near_runs = 2,
                          .tail_lane_runs = 2,
                          .fewest_folded = kWarpThreads / 2.0,
                          .widest_source = 4};

/// The rows that fill a block's threads once, as a power of two.
int64_t rows_at_once(double row_elements) {
  const double rows = std::max(static_cast<double>(kTree.lanes) / row_elements, 1.0);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(rows)));
}

/// Each branch leaves a row of totals in memory, so it has several rows of each turn. But a chunk
/// must have work for every multiprocessor.
int64_t accumulated_lanes(double rows, double row_elements) {
  constexpr int64_t kFewest = 4, kMostOfOneChunk = 8;
  const auto chunks = std::bit_floor(static_cast<uint64_t>(std::ceil(rows / kTree.chunk)));
  const int64_t most = std::min(kMostOfOneChunk * static_cast<int64_t>(chunks), kTree.lanes);
  return std::clamp(rows_at_once(row_elements), kFewest, most);
}

/// Tiles of about `elements`, which are `side` long wherever data are contiguous across their rows.
Schedule in_blocks(const KernelFacts& kernel, double elements, double side) {
  Schedule schedule{
      .tiling = kernel.tiling, .dims = kernel.dims, .transposes = false, .kept_bytes = INT64_MAX};
  Blocks blocks(kernel);
  bool crosses = false;
  for (const Flow* flow : kernel.main_flows()) {
    const std::optional<size_t> dim = contiguous_row_dim(kernel, *flow);
    if (!dim || std::none_of(flow->strides.begin() + static_cast<std::ptrdiff_t>(*dim) + 1,
                             flow->strides.end(), std::mem_fn(&Stride::moves)))
      continue;
    crosses = true;
    schedule.transposes = !kernel.has_inner_dims();
    blocks.widen(*dim, schedule.transposes ? kTransposedSide : side);
  }
  // The whole block runs along a row of a run-time width.
  const bool takes_one_row = !crosses && std::ranges::any_of(kernel.parts, [](const Part& part) {
    return !part.row_elements.is_constant();
  });
  if (!takes_one_row) blocks.fill(elements);
  blocks.fill_steps(kPackSize * side);
  schedule.blocks = blocks.shape();
  return schedule;
}

/// A tile lives in registers, so its extents are constants. Those that give each multiprocessor a
/// block come first, since a launch hides much of the difference from the model.
std::vector<Schedule> candidates(const KernelFacts& kernel, const Target& target) {
  const Schedule plain{.tiling = kernel.tiling, .dims = kernel.dims, .kept_bytes = INT64_MAX};
  std::vector<Schedule> listed = {plain};
  if (kernel.tiling == Schedule::Tiling::Product) {
    listed[0].blocks = matmul_tile(kernel.product, kernel.operand);
    return listed;
  }
  if (kernel.tiling == Schedule::Tiling::Lanes) {
    listed[0].blocks = {
        std::min(rows_at_once(kernel.row_elements()), static_cast<int64_t>(kernel.branch))};
    return listed;
  }
  listed.clear();
  for (const double elements : {kTileElements, kTileElements / 2, kTileElements / 4}) {
    for (const double side : kColumnSides) {
      Schedule schedule = in_blocks(kernel, elements, side);
      if (std::ranges::count(listed, schedule) == 0) listed.push_back(std::move(schedule));
    }
  }
  std::ranges::stable_sort(listed, std::greater(), [&](const Schedule& schedule) {
    double blocks = 1;
    for (size_t dim = 0; dim < kernel.rows.size(); ++dim)
      blocks *= std::ceil(kernel.rows[dim] / static_cast<double>(*schedule.blocks[dim].constant()));
    return std::min<double>(blocks, target.machine.cores);
  });
  return listed;
}

/// Reductions keep a row in registers. A sort goes through memory once for each doubling of its
/// runs, and in one block; a chunk's two planes fit in shared memory.
Selection selection(double row_length, int64_t count) {
  constexpr int64_t kMostReductions = 16;
  constexpr int64_t kLeftOfChunk = 8;
  const int64_t chunk = count * kLeftOfChunk <= kTree.lanes / 2 ? kTree.lanes / 2 : kTree.lanes;
  const bool is_cut = row_length > kTileElements && count * kLeftOfChunk <= chunk;
  return {count <= kMostReductions, is_cut ? chunk : 0, kPackSize};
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
          .budget = codegen::budget_for(kRates.launch_ns, 1.1),
          .temporaries = {12, 40, 12, 12},
          .converts_fp8 = architecture >= 89,
          .branch_lanes = {512, 128, 64, 32},
          .accumulated_lanes = accumulated_lanes,
          .straightens_rows = true,
          .shares_launches = true,
          .recomputes = true,
          // A longer row of f32 does not fit in shared memory.
          .longest_scan = 8192,
          .candidates = candidates,
          .selection = selection,
          .written = [](const Node&, const Target&) { return Schedule{.kept_bytes = INT64_MAX}; },
          .plan_products = plan_products};
}

}  // namespace tegula::cuda
