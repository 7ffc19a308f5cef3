#include "cpu/lane_patterns.h"

#include <algorithm>

namespace tegula::cpu {

using namespace ir;

namespace {

/// Stands for any turn while lanes are worked out. No program uses its id.
Expr any_turn() { return size_symbol(-2); }

Expr variable_part(const Expr& e) { return e - e.constant_term(); }

bool has_lane(LanePatterns::Lanes lanes, size_t lane) { return (lanes >> lane & 1) != 0; }

/// `to - from` for `from <= to`. A stride may be any int64, so this may not fit one.
uint64_t distance(int64_t from, int64_t to) {
  return static_cast<uint64_t>(to) - static_cast<uint64_t>(from);
}

/// The first and the last element of a run that holds `first` to `last`. It is a whole vector if
/// `read`, which is sorted, reaches far enough, and then lies where the runs of other loads do.
std::pair<int64_t, int64_t> window(int64_t first, int64_t last, const std::vector<int64_t>& read,
                                   int64_t lanes) {
  // Between elements this near each other there is no page of which neither is part.
  const auto is_near = [&](int64_t at) {
    return distance(std::min(at, first), std::max(at, first)) <= static_cast<uint64_t>(4 * lanes);
  };
  const int64_t lowest = *std::ranges::find_if(read, is_near);
  const int64_t highest = *std::find_if(read.rbegin(), read.rend(), is_near);
  if (highest - lowest < lanes) return {lowest, highest};
  const int64_t start = std::clamp(first - (first - lowest) % lanes, last - lanes + 1, first);
  const int64_t end = std::min(start + lanes - 1, highest);
  return {end - lanes + 1, end};
}

}  // namespace

Vector Vector::any(const Expr& coordinate, int lanes, std::optional<Expr> count) {
  return {coordinate, lanes, lanes, floor_div(coordinate, lanes), 0, std::move(count)};
}

LanePatterns::LanePatterns(Vector vector)
    : vector_(std::move(vector)), known_(std::make_shared<std::map<Expr, Values, ExprOrder>>()) {}

std::optional<LanePatterns::Lanes> LanePatterns::inside() const {
  const std::optional<int64_t> count = vector_.count.value_or(vector_.lanes).constant();
  return count ? std::optional((Lanes{1} << *count) - 1) : std::nullopt;
}

LanePatterns::Values LanePatterns::in_lanes(const Expr& e) const {
  std::vector<Term> terms(e.terms().begin(), e.terms().end());
  std::erase_if(terms,
                [&](const Term& term) { return !depends_on(Expr({term}, 0), vector_.coordinate); });
  const Expr moving(std::move(terms), 0);
  Values& known = (*known_)[moving];
  const Expr start = any_turn() * vector_.period + vector_.phase;
  for (int64_t lane = std::ssize(known); lane < vector_.lanes; ++lane)
    known.push_back(substitute(moving, vector_.coordinate, start + lane));
  Values values = known;
  const Expr rest = e - moving;
  for (Expr& value : values) value = value + rest;
  return values;
}

Expr LanePatterns::in_this_turn(const Expr& e) const {
  return substitute(e, any_turn(), vector_.turn);
}

std::optional<LanePatterns::Holding> LanePatterns::where(
    const std::vector<Expr>& conditions) const {
  if (!inside()) return std::nullopt;
  Holding holding{*inside(), 1};
  for (const Expr& condition : conditions) {
    if (contains(condition, &Atom::is_indexed_axis)) return std::nullopt;
    const Values values = in_lanes(condition);
    if (std::ranges::all_of(values, &Expr::is_constant)) {
      for (size_t lane = 0; lane < values.size(); ++lane)
        holding.lanes &= ~(Lanes{values[lane].constant_term() < 0} << lane);
    } else if (std::ranges::count(values, values[0]) == vector_.lanes) {
      holding.uniform = holding.uniform * at_least(in_this_turn(values[0]), 0);
    } else {
      return std::nullopt;
    }
  }
  return holding;
}

std::optional<LanePatterns::Steps> LanePatterns::steps_of(const Expr& value) const {
  const Values values = in_lanes(value);
  Steps result{variable_part(values[0]), {}};
  for (const Expr& in_lane : values) {
    if (variable_part(in_lane) != result.base) return std::nullopt;
    result.steps.push_back(in_lane.constant_term());
  }
  result.base = in_this_turn(result.base);
  return result;
}

void LanePatterns::add_to_groups(const Values& offsets, Lanes lanes, Groups& groups) const {
  for (size_t lane = 0; lane < offsets.size(); ++lane) {
    if (!has_lane(lanes, lane)) continue;
    std::vector<int64_t>& group = groups[variable_part(offsets[lane])];
    const int64_t at = offsets[lane].constant_term();
    group.insert(std::ranges::lower_bound(group, at), at);
  }
}

std::optional<std::vector<LanePatterns::Run>> LanePatterns::runs_of(
    const Expr& offset, Lanes lanes, std::span<const Place> companions) const {
  if (contains(offset, &Atom::is_indexed_axis)) return std::nullopt;
  const Values offsets = in_lanes(offset);
  Groups wanted;
  add_to_groups(offsets, lanes, wanted);
  // Beyond this, taking the elements one by one is as fast.
  const int most_runs = vector_.lanes / 2;
  if (std::ssize(wanted) > most_runs) return std::nullopt;
  Groups read = wanted;
  for (const Place& other : companions) {
    const std::optional<Holding> holding = where(other.conditions);
    if (holding && holding->uniform == 1)
      add_to_groups(in_lanes(other.offset), holding->lanes, read);
  }

  std::vector<Run> runs;
  for (const auto& [base, group] : wanted) {
    for (auto next = group.begin(); next != group.end();) {
      const int64_t first = *next;
      next = std::find_if(next, group.end(), [&](int64_t at) {
        return distance(first, at) >= static_cast<uint64_t>(vector_.lanes);
      });
      const int64_t last = next[-1];
      const auto [start, end] = window(first, last, read[base], vector_.lanes);
      Run& run = runs.emplace_back(Run{in_this_turn(base) + start, end - start + 1, {}});
      for (size_t lane = 0; lane < offsets.size(); ++lane) {
        const int64_t at = offsets[lane].constant_term();
        const bool takes = has_lane(lanes, lane) && at >= first && at <= last &&
                           variable_part(offsets[lane]) == base;
        run.picks.push_back(takes ? at - start : -1);
      }
    }
  }
  return std::ssize(runs) <= most_runs ? std::optional(runs) : std::nullopt;
}

}  // namespace tegula::cpu
