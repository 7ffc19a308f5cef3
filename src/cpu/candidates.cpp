#include "cpu/candidates.h"

#include <algorithm>
#include <cmath>

#include "cpu/product_blocks.h"
#include "passes/blocks.h"
#include "passes/crossings.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace ir;
using namespace passes;

namespace {

/// This many elements outweigh the start of an iteration. A tile that is passed over several times
/// is smaller, so that it stays in the L1 cache while the next is prefetched: on Zen 3, the
/// gradient of a softmax then took two thirds of the time.
constexpr int64_t kTileElements = 4096, kRevisitedElements = 1024;
/// For how many elements a tile's data are contiguous: along the lanes, where those run across
/// rows, and along a dim that is transposed. The usual ones come first.
constexpr std::array kLaneRuns = {256.0, 64.0, 1024.0, 4096.0, 16.0};
constexpr std::array kCrossingRuns = {64.0, 32.0, 16.0};

/// The most that any member works on in one row, as a size that the host can work out.
Expr longest_row(const KernelFacts& kernel) {
  Expr most = 1;
  for (const Part& part : kernel.parts) most = max(most, part.row_elements);
  return positive(most);
}

class Lister {
 public:
  Lister(const KernelFacts& kernel, const Target& target)
      : kernel_(kernel),
        target_(target),
        flows_(kernel.main_flows()),
        has_routine_(
            std::ranges::any_of(kernel.parts, [](const Part& s) { return s.routine.has_value(); })),
        model_{.tiling = kernel.tiling,
               .dims = kernel.dims,
               .kept_bytes = most_kept_bytes(target.machine),
               .trims_chunks = std::ranges::any_of(kernel.parts, &Part::is_chunk)} {}

  std::vector<Schedule> run() {
    if (kernel_.tiling == Schedule::Tiling::Product) {
      model_.uses_amx = is_faster_on_amx(kernel_.product, kernel_.operand, target_.machine);
      for (Shape& blocks : product_tiles(kernel_, model_.uses_amx, target_.machine))
        add(std::move(blocks), {}, true);
    } else if (kernel_.tiling == Schedule::Tiling::Lanes) {
      add_lanes();
    } else {
      for (const int lanes : lane_dims()) add_blocks(lanes);
    }
    // The model takes keeping for the better, so only measuring would choose this.
    if (kernel_.parts.size() > 1 && kernel_.has_inner_dims()) {
      listed_.push_back(listed_[0]);
      listed_.back().kept_bytes = 0;
    }
    return std::move(listed_);
  }

 private:
  void add(Shape blocks, std::optional<int> lanes, bool transposes) {
    Schedule schedule = model_;
    schedule.blocks = std::move(blocks);
    // A routine has its own way through the tile.
    if (!has_routine_) schedule.lanes = lanes;
    schedule.transposes = transposes;
    if (std::ranges::count(listed_, schedule) == 0) listed_.push_back(std::move(schedule));
  }

  /// Short rows go several lanes of the tree at a time, since those lie side by side. That makes
  /// less than a whole tile, as there are few iterations to begin with.
  void add_lanes() {
    Expr fitting = 1;
    for (int64_t half = 1; half < target_.tree.lanes; half *= 2)
      fitting = fitting + half * at_least(kRevisitedElements, 2 * half * longest_row(kernel_));
    add({positive(fitting)}, Schedule::kAlongRows, true);
    if (kernel_.row_elements() < 4.0 * target_.machine.lanes) add({positive(fitting)}, 0, true);
  }

  /// Those along which some data are contiguous, and the longest for when those are short.
  std::vector<int> lane_dims() const {
    const int rank = static_cast<int>(kernel_.rows.size());
    std::vector<int> dims = {kernel_.has_inner_dims() ? Schedule::kAlongRows : rank - 1};
    if (rank == 0) return dims;
    const auto add_dim = [&](std::ptrdiff_t dim) {
      if (std::ranges::count(dims, dim) == 0) dims.push_back(static_cast<int>(dim));
    };
    double shortest = kernel_.has_inner_dims() ? INFINITY : kernel_.rows.back();
    for (const Flow* flow : flows_) {
      const std::optional<size_t> dim = contiguous_row_dim(kernel_, *flow);
      if (dim && kernel_.has_inner_dims()) add_dim(static_cast<std::ptrdiff_t>(*dim));
      if (dim) shortest = std::min(shortest, kernel_.rows[*dim]);
      for (const double extent : kernel_.parts[flow->part].inner)
        shortest = std::min(shortest, extent);
    }
    if (shortest < 4.0 * target_.machine.lanes || kernel_.recurs())
      add_dim(std::ranges::max_element(kernel_.rows) - kernel_.rows.begin());
    return dims;
  }

  int64_t tile_elements() const {
    const auto passes =
        std::ranges::count_if(kernel_.parts, [](const Part& part) { return !part.inner.empty(); });
    return passes > 1 ? kRevisitedElements : kTileElements;
  }

  bool crosses(const Flow& flow, int lanes) const {
    if (lanes != Schedule::kAlongRows) return flow.strides[lanes].step > 1;
    if (flow.strides.size() == kernel_.rows.size()) return false;
    const Stride& last = flow.strides.back();
    if (has_odd_pieces(last, target_)) return true;
    if (kernel_.parts[flow.part].recurs && last.is_contiguous()) return true;
    return last.moves() && (contiguous_row_dim(kernel_, flow) || (last.jump == 1 && last.step > 1));
  }

  /// A sort copies its tile three times, as keys of 8 bytes. Down long columns on Zen 3, it took
  /// three times as long once those left the cache.
  double longest_run() const {
    if (std::ranges::count(kernel_.parts, Op::Sort, &Part::routine) == 0) return INFINITY;
    const double fitting = static_cast<double>(target_.machine.own_cache_bytes) /
                           (3 * itemsize(uint64) * kernel_.row_elements());
    return std::max<double>(std::exp2(std::floor(std::log2(fitting))), target_.machine.lanes);
  }

  void add_blocks(int lanes) {
    const bool is_along = lanes == Schedule::kAlongRows;
    const bool transposes =
        std::ranges::any_of(flows_, [&](const Flow* flow) { return crosses(*flow, lanes); });
    const double longest = longest_run();
    for (double lane_run : kLaneRuns) {
      lane_run = std::min(lane_run, longest);
      for (double crossing_run :
           std::span(kCrossingRuns).first(transposes ? kCrossingRuns.size() : 1)) {
        crossing_run = std::min(crossing_run, longest);
        Blocks blocks(kernel_);
        if (!is_along) blocks.widen(lanes, std::min(lane_run, kernel_.rows[lanes]));
        for (const Flow* flow : flows_)
          blocks.lengthen_runs(*flow, crosses(*flow, lanes) ? crossing_run : lane_run,
                               target_.rates.widest_source);
        blocks.fill_steps(lane_run);
        add_whole_gathers(blocks, lanes, transposes);
        blocks.fill(static_cast<double>(tile_elements()));
        Shape shape = blocks.shape();
        if (is_along && !transposes) fit_to_rows(shape);
        add(shape, lanes, transposes);
        if (!is_along) add_even_shares(std::move(shape), lanes, transposes);
      }
    }
    if (!transposes || !is_along) return;
    // Rows that are few and long go to more cores if they are read in place.
    Blocks blocks(kernel_);
    blocks.fill(static_cast<double>(tile_elements()));
    add(blocks.shape(), lanes, false);
  }

  /// Where each element has its own index, all places along the gathered dim read the same lines.
  void add_whole_gathers(Blocks blocks, int lanes, bool transposes) {
    const Shape before = blocks.shape();
    for (const Flow* flow : flows_) {
      for (size_t dim = 0; dim < kernel_.rows.size() && flow->picks_elements(); ++dim) {
        const Stride& stride = flow->strides[dim];
        if (stride.range > 0 && !stride.is_scattered) blocks.widen(dim, kernel_.rows[dim]);
      }
    }
    if (blocks.shape() != before) add(blocks.shape(), lanes, transposes);
  }

  /// Rows of a run-time width go as many to a tile as fit. One at a time, each waits for its own
  /// reductions, and rows of 64 took 2.5 times as long.
  void fit_to_rows(Shape& blocks) const {
    const Expr row = longest_row(kernel_);
    // A chunk is a whole tile, unless it is the only one.
    if (row.is_constant() || blocks.empty() || model_.trims_chunks || kernel_.recurs()) return;
    if (std::count(blocks.begin(), blocks.end() - 1, 1) + 1 == std::ssize(blocks))
      blocks.back() = positive(min(floor_div(tile_elements(), row), kernel_.shape.back()));
  }

  /// With few blocks, a short last one would leave a core idle.
  void add_even_shares(Shape blocks, int lanes, bool transposes) {
    constexpr double kFewTurns = 4;
    const int cores = target_.machine.cores;
    double tiles = 1;
    for (size_t dim = 0; dim < blocks.size(); ++dim)
      tiles *= std::ceil(kernel_.rows[dim] / static_cast<double>(blocks[dim].constant_term()));
    const int64_t line = target_.machine.line_bytes / itemsize(float32);
    const Expr& extent = kernel_.shape[lanes];
    if (tiles >= kFewTurns * cores || kernel_.rows[lanes] <= static_cast<double>(line)) return;
    const Expr shares = cores * positive(ceil_div(extent, blocks[lanes] * cores));
    blocks[lanes] = line * positive(ceil_div(extent, line * shares));
    add(std::move(blocks), lanes, transposes);
  }

  const KernelFacts& kernel_;
  const Target& target_;
  std::vector<const Flow*> flows_;
  bool has_routine_;
  /// What all the candidates have in common.
  Schedule model_;
  std::vector<Schedule> listed_ = {};
};

}  // namespace

std::vector<Schedule> candidates(const KernelFacts& kernel, const Target& target) {
  return Lister(kernel, target).run();
}

Schedule written_schedule(const Node& kernel, const Target& target) {
  const auto gains = [&](const Node& node) {
    if (node.op != Op::Matmul) return false;
    Shape sizes(node.shape.end() - 2, node.shape.end());
    sizes.push_back(node.operands[0]->shape.back());
    return is_faster_on_amx(sizes, node.operands[0]->dtype, target.machine);
  };
  return {.kept_bytes = most_kept_bytes(target.machine), .uses_amx = any_node(kernel.body, gains)};
}

int64_t most_kept_bytes(const Machine& machine) {
  // On Zen 3, softmax and a quantising norm at a width of 262144 took 0.6 times as long with their
  // values kept in the shared cache as computed anew. Half is left for the data themselves.
  return std::max(machine.own_cache_bytes, machine.shared_cache_bytes / machine.cores / 2);
}

}  // namespace tegula::cpu
