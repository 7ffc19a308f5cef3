#include "passes/cost_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/crossings.h"
#include "support/small_buffer.h"
#include "support/text.h"

namespace tegula::passes {

using namespace ir;

namespace {

double product_of(std::span<const double> extents) {
  return std::reduce(extents.begin(), extents.end(), 1.0, std::multiplies());
}

/// What one tile reaches of a flow.
struct Footprint {
  /// Contiguous stretches of whole cache lines.
  double runs, run_bytes;
  /// The room that they take in a cache, which is more if they fall in few of its sets.
  double resident_bytes;
};

/// One kernel under one schedule.
class Estimator {
 public:
  Estimator(const KernelFacts& facts, const Schedule& schedule, const Sizes& sizes,
            const Target& target)
      : facts_(facts), schedule_(schedule), target_(target), rates_(target.rates) {
    for (size_t dim = 0; dim < facts.rows.size(); ++dim) {
      box_.push_back(std::min(sizes.extent(schedule.blocks[dim]), facts.rows[dim]));
      tiles_ *= std::ceil(facts.rows[dim] / box_[dim]);
    }
  }

  Estimate run() {
    for (const Part& part : facts_.parts) {
      const std::vector<double> tile = tile_of(part);
      for (const Flow& flow : part.flows) {
        if (!flow.is_repeat && !flow.is_fleeting)
          working_bytes_ += footprint(flow, tile).resident_bytes;
      }
      working_bytes_ += key_bytes(part);
    }
    double instructions = 0;
    double memory_ns = 0;
    for (const Part& part : facts_.parts) {
      instructions += instructions_of(part);
      memory_ns += memory_ns_of(part);
    }
    const double compute_ns = instructions * rates_.instruction_ns;
    const double tile_ns = std::max(compute_ns, memory_ns) + rates_.iteration_ns +
                           rates_.exposed_share * std::min(compute_ns, memory_ns);
    double iterations = tiles_;
    double totals_ns = 0;
    if (facts_.tiling == Schedule::Tiling::Lanes) {
      const auto lanes = static_cast<double>(target_.tree.lanes);
      iterations = std::ceil(std::min(facts_.rows[0], lanes) / std::max(box_[0], facts_.branch)) *
                   std::ceil(facts_.rows[0] / static_cast<double>(target_.tree.chunk));
      totals_ns = totals_bytes() * rates_.byte_ns[1];
    }
    // Ragged tiles are cheaper, but some core has a whole one.
    const double whole_tiles = product_of(facts_.rows) / product_of(box_);
    const double turns =
        std::max(std::ceil(iterations / target_.machine.cores), rates_.least_turns);
    const double share = std::max(turns * whole_tiles / iterations, tiles_ / iterations);
    return {rates_.launch_ns + share * tile_ns + turns * totals_ns, compute_ns * whole_tiles,
            memory_ns * whole_tiles, iterations};
  }

 private:
  std::vector<double> tile_of(const Part& part) const {
    std::vector<double> tile = box_;
    tile.insert(tile.end(), part.inner.begin(), part.inner.end());
    return tile;
  }

  /// A Sort has its tile in local memory as 8-byte keys, and once more beside those.
  double key_bytes(const Part& part) const {
    return part.routine == Op::Sort ? 2 * itemsize(uint64) * product_of(tile_of(part)) : 0;
  }

  /// What one iteration leaves of partial totals, which count twice: written and read.
  double totals_bytes() const {
    double bytes = 0;
    for (const Part& part : facts_.parts) {
      if (part.accumulates)
        bytes += 2 * product_of(tile_of(part)) * part.flows.back().element_bytes;
    }
    return facts_.branch > 1 ? bytes / box_[0] : bytes;
  }

  Footprint footprint(const Flow& flow, const std::vector<double>& tile) const {
    struct Leg {
      double bytes, count;
      bool is_indexed;
    };
    SmallBuffer<Leg, 32> legs;
    const auto line = static_cast<double>(target_.machine.line_bytes);
    const double lines_for_one = flow.picks_elements() ? line / flow.element_bytes : 1;
    for (size_t dim = 0; dim < tile.size(); ++dim) {
      const Stride& stride = flow.strides[dim];
      double within = std::min(tile[dim], stride.run);
      if (stride.range > 0 && !stride.is_scattered && lines_for_one > 1)
        within = std::min(within * lines_for_one, stride.range);
      if (stride.step != 0 && within > 1)
        legs.append() = {stride.step * flow.element_bytes, within, stride.is_indexed};
      if (stride.jump != 0 && tile[dim] > within)
        legs.append() = {stride.jump * flow.element_bytes, tile[dim] / within, false};
    }
    std::ranges::sort(legs.span(), {}, &Leg::bytes);
    double runs = 1;
    double run_bytes = flow.element_bytes;
    double crowding = 0;
    for (const Leg& leg : legs.span()) {
      if (runs == 1 && (leg.bytes <= line || (leg.bytes <= run_bytes + line && !leg.is_indexed))) {
        run_bytes += leg.bytes * (leg.count - 1);
        continue;
      }
      const auto pitch = static_cast<int64_t>(leg.bytes);
      if (runs == 1)
        crowding = std::min(static_cast<double>(pitch & -pitch), rates_.set_span_bytes);
      runs *= leg.count;
    }
    // Tiles that are one run each follow on from each other, and share the lines at their ends.
    if (runs > 1) run_bytes = std::max(run_bytes + line / 2, line);
    return {runs, run_bytes,
            flow.is_internal ? runs * run_bytes : runs * std::max(run_bytes, crowding)};
  }

  /// `by_level` for data of which one core has `bytes` in use. A cache fills up gradually.
  double at_level(const ByLevel& by_level, double bytes) const {
    const auto beyond = [&](double capacity) {
      return std::clamp(1 - capacity * rates_.usable_cache / bytes, 0.0, 1.0);
    };
    const Machine& machine = target_.machine;
    return by_level[0] +
           (by_level[1] - by_level[0]) * beyond(static_cast<double>(machine.own_cache_bytes)) +
           (by_level[2] - by_level[1]) *
               beyond(static_cast<double>(machine.shared_cache_bytes) / machine.cores);
  }

  double memory_ns_of(const Part& part) const {
    const std::vector<double> tile = tile_of(part);
    // The keys are written and read. In the nearest cache, that is part of sorting.
    double ns =
        2 * key_bytes(part) * (at_level(rates_.byte_ns, working_bytes_) - rates_.byte_ns[0]);
    for (const Flow& flow : part.flows) {
      if (flow.is_fleeting) continue;
      const Footprint reach = footprint(flow, tile);
      const bool is_near = flow.is_internal || flow.is_repeat || (part.accumulates && flow.writes);
      double in_use = is_near ? working_bytes_ : flow.buffer_bytes;
      if (!is_near && flow.is_temporary)
        in_use = std::max(in_use, static_cast<double>(target_.machine.own_cache_bytes));
      // A line is read before it is written.
      const double trips = flow.writes && !is_near ? 2 : 1;
      ns += reach.runs * reach.run_bytes * trips * at_level(rates_.byte_ns, in_use);
      const double at_once = flow.picks_elements() ? rates_.picks_at_once : 1;
      if (reach.runs > 1 && !flow.is_internal)
        ns += reach.runs / at_once * at_level(rates_.jump_ns, in_use);
      if (flow.picks_elements()) {
        ns += product_of(tile) / at_once *
              (at_level(rates_.jump_ns, reach.runs * reach.run_bytes) - rates_.jump_ns[0]);
      }
    }
    return ns;
  }

  /// The points that one loop over vectors takes, from dim `lanes` outwards.
  struct Run {
    double length;
    /// The loads that do not lie in that order, but near enough to be shuffled into it.
    double shuffled = 0;
  };

  /// Whether a whole tile has the same extent along that dim in every call.
  bool is_constant(const Part& part, size_t dim) const {
    if (dim >= box_.size()) return part.is_constant[dim - box_.size()];
    return facts_.shape[dim].is_constant() || box_[dim] < facts_.rows[dim];
  }

  /// Whether it has all of that dim in every call, without which no other dim can continue it.
  bool is_whole(size_t dim) const {
    return dim >= box_.size() || schedule_.blocks[dim] == facts_.shape[dim];
  }

  Run run_along(const Part& part, const std::vector<double>& tile, size_t lanes) const {
    const size_t kept = tile.size() - (part.reduces ? 1 : 0);
    Run run{tile[lanes]};
    for (size_t dim = lanes; lanes < kept && dim-- > 0; run.length *= tile[dim]) {
      if (tile[dim] > 1 && !is_whole(dim + 1)) return run;
      const bool is_short = !part.reduces && !part.routine && run.length < rates_.short_run;
      double shuffled = 0;
      for (const Flow& flow : tile[dim] == 1 ? std::span<const Flow>() : part.flows) {
        const Stride& outer = flow.strides[dim];
        const Stride& inner = flow.strides[lanes];
        if (is_short && inner.is_indexed && !outer.divides()) {
          ++shuffled;
          continue;
        }
        if (outer.divides() || outer.is_indexed) return run;
        const bool follows = outer.step == run.length * inner.step ||
                             (flow.is_internal && outer.moves() == inner.moves());
        const bool is_near = !flow.writes && outer.is_constant && inner.is_constant &&
                             std::max(outer.step, inner.step) <= rates_.near_runs * run.length;
        if (!follows && !(is_short && is_near)) return run;
        shuffled += follows ? 0 : 1;
      }
      const auto is_fixed = [&](const Flow& flow) { return flow.strides[dim].is_constant; };
      if (shuffled > 0 && !std::ranges::all_of(part.flows, is_fixed)) return run;
      if (shuffled > 0 && !is_constant(part, dim) &&
          has_costly_tail(run.length * tile[dim], tile[lanes], target_))
        return run;
      run.shuffled = std::max(run.shuffled, shuffled);
    }
    return run;
  }

  /// If layout turns the flow in local memory for lanes along that dim, the length of its
  /// contiguous side, and else 0; see crossings.h.
  double turned_side(const Flow& flow, const std::vector<double>& tile, size_t lanes) const {
    const Stride& stride = flow.strides[lanes];
    const auto shortest = static_cast<double>(rates_.shortest_side);
    if (!schedule_.transposes || stride.step <= 1 || std::min(tile[lanes], stride.run) < shortest ||
        std::ranges::any_of(flow.strides, &Stride::is_indexed))
      return 0;
    double side = stride.jump == 1 ? tile[lanes] / stride.run : 1;
    for (size_t dim = tile.size(); dim-- > 0;) {
      if (flow.strides[dim].step == side && !flow.strides[dim].divides()) side *= tile[dim];
    }
    return side >= shortest ? side : 0;
  }

  double reaching(const Flow& flow, const std::vector<double>& tile, size_t lanes) const {
    const Stride& stride = flow.strides[lanes];
    if (flow.is_internal && !stride.divides() && !stride.is_indexed) return 0;
    const double side = turned_side(flow, tile, lanes);
    if (side == 0) {
      // The footprint counts each line once, so only a tile that comes back to it pays again.
      const bool comes_back = product_of(tile) > tile[lanes];
      return access_instructions(stride, comes_back ? tile[lanes] : 0, target_);
    }
    // The turned copy makes a round trip to wherever the tile fits.
    const double trip_ns = 2 * target_.machine.lanes * flow.element_bytes *
                           (at_level(rates_.byte_ns, working_bytes_) - rates_.byte_ns[0]);
    // A thin matrix leaves lanes idle, and a small one is mostly its call.
    const double lane_count = target_.machine.lanes;
    const double other = std::min(tile[lanes], stride.run);
    const double turning =
        rates_.transpose * std::sqrt(std::max(lane_count / std::min(side, other), 1.0)) +
        rates_.call * lane_count / (side * other);
    return flow.is_repeat ? 0 : turning + trip_ns / rates_.instruction_ns;
  }

  /// For a vector of a reduction, whose chunks follow no pattern of such runs.
  double joining_runs(const Stride& stride) const {
    if (!schedule_.transposes || stride.step > 1) return rates_.by_lane + rates_.division;
    return target_.machine.lanes / stride.run * run_instructions(stride.run, 2, target_);
  }

  /// Whether a reduction of `width` columns takes many of their rows as one run; see Rates.
  bool has_dense_rows(const Part& part, const std::vector<double>& tile, size_t lanes,
                      double width) const {
    const auto is_dense = [&](const Flow& flow) {
      const Stride& along = flow.strides[lanes];
      const Stride& down = flow.strides.back();
      if (flow.writes || !(along.moves() || down.moves())) return true;
      if (along.divides() || down.divides() || along.is_indexed || down.is_indexed) return false;
      return flow.is_internal ? along.moves() && down.moves()
                              : along.step == 1 && down.step == width;
    };
    return width <= rates_.widest_dense && tile.back() > std::pow(rates_.band, 3) &&
           std::ranges::all_of(part.flows, is_dense);
  }

  /// With lanes along a recurrence, each row has a vector to itself.
  double recurrence_along(const Part& part, const std::vector<double>& tile, size_t lanes) const {
    const bool is_along = lanes + 1 == tile.size();
    // Its totals are loaded and stored.
    double per_vector = part.instructions + 2;
    for (const Flow& flow : part.flows) {
      if (!is_along && flow.strides.back().moves()) per_vector += reaching(flow, tile, lanes);
    }
    const double run = is_along ? 1 : run_along(part, tile, lanes).length;
    const double runs = product_of(tile) / tile.back() / run;
    return tile.back() * std::max(runs * run_instructions(run, per_vector, target_), rates_.step);
  }

  double instructions_along(const Part& part, const std::vector<double>& tile, size_t lanes) const {
    if (part.recurs) return recurrence_along(part, tile, lanes);
    const double points = product_of(tile);
    const bool is_along = part.reduces && lanes + 1 == tile.size();
    const double results = part.reduces ? points / tile.back() : points;
    double per_vector = part.instructions;
    for (const Flow& flow : part.flows) {
      const double share = flow.writes ? results / points : 1;
      if (is_along && !flow.writes && has_odd_runs(flow.strides[lanes], target_) &&
          turned_side(flow, tile, lanes) == 0) {
        per_vector += joining_runs(flow.strides[lanes]);
      } else if (!is_along || !flow.writes) {
        per_vector += reaching(flow, tile, lanes) * share;
      }
    }
    const auto [run, shuffled] = run_along(part, tile, lanes);
    per_vector += shuffled * rates_.shuffle;
    if (part.reduces && !is_along && has_dense_rows(part, tile, lanes, run)) {
      // The tree's lanes are cleared, take each band, and are folded.
      const double period = static_cast<double>(target_.tree.lanes) * run;
      const double bands = points / rates_.band / period;
      return bands * run_instructions(period, (per_vector + 1) * rates_.band, target_) +
             results / run * (run_instructions(period, 4, target_) + rates_.call);
    }
    // The elements of a band share a loop.
    const double band = part.reduces && !is_along ? std::min(tile.back(), rates_.band) : 1;
    double instructions = points / band / run * run_instructions(run, per_vector * band, target_);
    // But each needs a mask, which shows where no vector is whole.
    if (run < target_.machine.lanes) instructions += points / run * (1 - 1 / band) * rates_.tail;
    if (is_along)
      instructions += results * fold_instructions(part.is_constant.back() ? results : 1, target_);
    if (part.reduces && !is_along) {
      // Each lane of the tree is a vector in memory: loaded, joined and stored.
      const double totals =
          std::min(std::ceil(tile.back() / rates_.band), static_cast<double>(target_.tree.lanes));
      // Those of a short column stay in registers, and so need no loop of their own.
      const double each = totals <= rates_.band ? 2 * std::ceil(run / target_.machine.lanes)
                                                : run_instructions(run, 3, target_);
      instructions += results / run * totals * each;
    }
    if (part.routine)
      instructions += points * (part.routine == Op::Sort ? rates_.sort : rates_.scan);
    return instructions;
  }

  double instructions_of(const Part& part) const {
    std::vector<double> tile = tile_of(part);
    if (tile.empty()) return part.instructions;
    size_t first = 0;
    size_t end = tile.size();
    if (schedule_.lanes && *schedule_.lanes != Schedule::kAlongRows) {
      first = *schedule_.lanes;
      end = first + 1;
    } else if (schedule_.lanes && !part.inner.empty()) {
      first = box_.size();
    }
    double least = INFINITY;
    for (size_t dim = first; dim < end; ++dim)
      least = std::min(least, instructions_along(part, tile, dim));
    return least;
  }

  const KernelFacts& facts_;
  const Schedule& schedule_;
  const Target& target_;
  const Rates& rates_;
  /// The rows of a whole tile.
  std::vector<double> box_;
  double tiles_ = 1;
  double working_bytes_ = 0;
};

}  // namespace

std::string to_string(const Estimate& estimate, const Machine& machine) {
  const auto iterations = static_cast<int64_t>(estimate.iterations);
  return text(std::llround(estimate.ns / 1e3), " us, bound by ",
              estimate.compute_ns > estimate.memory_ns ? "instructions" : "memory", ", on ",
              std::min<int64_t>(iterations, machine.cores), " of ", machine.cores, " cores");
}

double access_instructions(const Stride& stride, double length, const Target& target) {
  const Rates& rates = target.rates;
  const double lanes = target.machine.lanes;
  // What lies between the lanes is fetched in vain, unless it is still there for the next loop.
  const double spacing =
      std::min(stride.step * itemsize(float32), static_cast<double>(target.machine.line_bytes));
  const double wasted_ns =
      stride.is_indexed ? rates.jump_ns[1] : (spacing - itemsize(float32)) * rates.byte_ns[1];
  const bool is_far = spacing * length > static_cast<double>(target.machine.own_cache_bytes);
  const double wasted = is_far ? lanes * wasted_ns / rates.instruction_ns : 0;
  const bool lie_far = stride.step >= rates.short_run && stride.is_scattered == stride.is_indexed;
  const double by_lane = lie_far ? rates.by_far_lane : rates.by_lane;
  if (stride.is_indexed) return by_lane + wasted;
  // A vector that spans several runs is put together from each.
  const double runs = std::max(lanes / stride.run, 1.0);
  if (stride.divides() && runs > 1)
    return runs * (stride.is_constant ? rates.shuffle : rates.division);
  if (stride.step <= 1) return stride.divides() ? rates.shuffle : 0;
  return std::min(stride.is_constant ? rates.shuffle * stride.step : INFINITY, by_lane) + wasted;
}

double run_instructions(double length, double per_vector, const Target& target) {
  const double vectors = length / target.machine.lanes;
  const bool has_tail = vectors != std::floor(vectors) && length > 1;
  return std::ceil(vectors) * per_vector + target.rates.loop + (has_tail ? target.rates.tail : 0);
}

double fold_instructions(double rows, const Target& target) {
  const int lanes = target.machine.lanes;
  if (rows < target.rates.fewest_folded) return target.rates.fold;
  return target.rates.shuffle * (1 + std::ceil(rows / lanes) * lanes / rows);
}

bool has_costly_tail(double length, double row, const Target& target) {
  return target.rates.tail_lane_runs * std::fmod(length, target.machine.lanes) * row > length;
}

Estimate CostModel::estimate(const KernelFacts& facts, const Schedule& schedule,
                             const Sizes& sizes) {
  Estimate estimate = Estimator(facts, schedule, sizes, target_).run();
  estimate.ns *= noise();
  return estimate;
}

double CostModel::best_ns(Surveyor& surveyor, std::span<const Member> members) {
  const KernelFacts facts = surveyor.facts_of(members);
  double least = INFINITY;
  for (const std::vector<int>& order : orders_of(facts)) {
    const KernelFacts kernel = arranged(facts, joined_where_dense(facts, order));
    for (const Schedule& schedule : target_.candidates(kernel, target_))
      least = std::min(least, Estimator(kernel, schedule, surveyor.sizes(), target_).run().ns);
  }
  return least * noise();
}

std::vector<Statement> CostModel::fastest_form(Surveyor& surveyor, const Statement& statement,
                                               std::vector<std::vector<Statement>> forms) {
  const auto ns_of = [&](const Statement& each) {
    const Member member = sole_member(each);
    return best_ns(surveyor, {&member, 1});
  };
  std::vector<Statement> fastest = {statement};
  if (forms.empty()) return fastest;
  double least_ns = (ns_of(statement) - target_.budget.class_ns) / target_.budget.tie;
  // At random, even where a launch outweighs all else.
  if (target_.seed) least_ns = ns_of(statement);
  for (std::vector<Statement>& form : forms) {
    double ns = 0;
    for (const Statement& step : form) ns += ns_of(step);
    if (ns >= least_ns) continue;
    least_ns = ns;
    fastest = std::move(form);
  }
  return fastest;
}

double CostModel::noise() {
  return target_.seed ? std::lognormal_distribution<double>(0, 1)(random_) : 1;
}

}  // namespace tegula::passes
