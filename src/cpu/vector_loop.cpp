#include "cpu/vector_loop.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace tegula::cpu {

using namespace ir;

namespace {

// These bound the code of one loop, and so the time of a first call. Phases that only spare some
// tests must be small; those without which lanes would go one by one may be larger.
constexpr int64_t kMostPhases = 16;
constexpr int kCostOfOptionalPhases = 80;
constexpr int kCostOfNeededPhases = 400;
constexpr size_t kMostVersions = 4;

/// Adds `e` unless it is there.
void add_once(std::vector<Expr>& list, const Expr& e) {
  if (std::ranges::find(list, e) == list.end()) list.push_back(e);
}

Expr negation(const Expr& condition) { return -condition - 1; }

bool implies(const Expr& condition, const Expr& other) {
  return proves_nonnegative(other - condition);
}

class Planner {
 public:
  Planner(const Program& program, const Node& sweep, int lanes, int64_t chunk,
          std::function<Expr()> new_symbol)
      : program_(program),
        sweep_(sweep),
        extent_(sweep.shape[sweep.vector_axis]),
        coordinate_(axis(sweep.vector_axis, extent_)),
        lanes_(lanes),
        chunk_(chunk),
        new_symbol_(std::move(new_symbol)),
        whole_(program, sweep),
        any_vector_(Vector::any(coordinate_, lanes)) {
    for (const Node* node : sweep.body) {
      for (const Expr& condition : node->is_value() ? node->map.conditions : Shape()) {
        if (!contains(condition, &Atom::is_indexed_axis)) add_once(conditions_, condition);
      }
    }
    for (const Expr& condition : conditions_) find_quotients(condition);
    for (const Node* node : whole_.inside()) {
      if (node->op == Op::Index) find_quotients(whole_.value_of(*node));
      if (node->buffer >= 0) find_quotients(whole_.place_of(*node)->offset);
    }
  }

  VectorLoop run() {
    VectorLoop loop;
    if (coordinate_.is_constant()) return loop;
    loop.phases = choose_phases();
    const std::optional<int64_t> length = extent_.constant();
    if (length && *length % lanes_ != 0)
      loop.tail =
          phase_at({coordinate_, lanes_, 0, 0, *length / lanes_ * lanes_, *length % lanes_});
    // One phase that repeats is the plain loop.
    if (loop.phases.size() == 1 && loop.phases[0].vector.period != 0) loop.phases.clear();
    if (loop.phases.empty() && !proves_nonnegative(lanes_ - extent_ - 1)) choose_versions(loop);
    return loop;
  }

  std::vector<VectorLoop::Phase> choose_phases() {
    const auto spreads = [&](const Expr& quotient) { return !is_uniform(quotient); };
    const auto moves = [&](const Expr& e) { return depends_on(e, coordinate_); };
    if (std::ranges::none_of(quotients_, spreads) && std::ranges::none_of(conditions_, moves))
      return {};
    const bool has_short_runs = std::ranges::any_of(quotients_, [&](const Expr& quotient) {
      return quotient.atom()->operands[1].constant().value_or(INT64_MAX) < 2 * lanes_ &&
             spreads(quotient);
    });
    // A loop in stretches takes about as long to build as three plain bodies.
    const int budget =
        has_short_runs ? kCostOfNeededPhases
                       : std::clamp(3 * whole_.cost(), kCostOfOptionalPhases, kCostOfNeededPhases);
    const std::optional<int64_t> length = chunk_ == 0 ? extent_.constant() : std::nullopt;
    std::vector<Expr> spreading = quotients_;
    std::erase_if(spreading, std::not_fn(spreads));
    // The longer period also settles the conditions that are the same in all lanes of a vector.
    for (const auto& repeat :
         std::set{period_of(spreading, lanes_), period_of(quotients_, lanes_)}) {
      if (!repeat || chunk_ % *repeat != 0 || *repeat > length.value_or(*repeat)) continue;
      const int64_t period = *repeat;
      // A single phase takes no more code than the plain loop.
      auto phases = phases_of(period, period / lanes_, period == lanes_ ? INT32_MAX : budget);
      if (!phases.empty()) return phases;
    }
    if (!length || *length / lanes_ > kMostPhases) return {};
    return phases_of(0, *length / lanes_, budget);
  }

 private:
  void find_quotients(const Expr& e) {
    for (const Expr& quotient : quotients_along(e, coordinate_)) add_once(quotients_, quotient);
  }

  /// Whether it is the same in all lanes of any vector.
  bool is_uniform(const Expr& e) const {
    const std::optional<LanePatterns::Steps> form = any_vector_.steps_of(e);
    return form && std::ranges::count(form->steps, form->steps[0]) == lanes_;
  }

  VectorLoop::Phase phase_at(const Vector& vector) const { return phase_at(LanePatterns(vector)); }

  VectorLoop::Phase phase_at(const LanePatterns& patterns) const {
    Knowledge knowledge;
    for (const Expr& condition : conditions_) {
      const std::optional<LanePatterns::Holding> holding = patterns.where({condition});
      if (!holding || holding->uniform != 1) continue;
      if (holding->lanes == 0 || holding->lanes == patterns.inside())
        knowledge.truths[condition] = holding->lanes != 0;
    }
    return {patterns.vector(), SweepBody(program_, sweep_, std::move(knowledge))};
  }

  /// Empty unless they settle all that depends on the coordinate, within `budget`.
  std::vector<VectorLoop::Phase> phases_of(int64_t period, int64_t count, int budget) {
    const Expr turn = period == 0 ? Expr(0) : new_symbol_();
    std::vector<VectorLoop::Phase> phases;
    for (int64_t number = 0; number < count; ++number) {
      const LanePatterns patterns({coordinate_, lanes_, period, turn, number * lanes_});
      const auto is_settled = [&](const Expr& condition) {
        const std::optional<LanePatterns::Holding> holding = patterns.where({condition});
        return holding && (period == 0 || !depends_on(holding->uniform, turn));
      };
      const auto has_pattern = [&](const Expr& e) { return patterns.steps_of(e).has_value(); };
      if (!std::ranges::all_of(conditions_, is_settled) ||
          !std::ranges::all_of(quotients_, has_pattern))
        return {};
      phases.push_back(phase_at(patterns));
      budget -= phases.back().body.cost();
      if (budget < 0) return {};
    }
    return phases;
  }

  /// Whether dividing for each vector beats starting a stretch. On Zen 3, a sum in pieces of 88
  /// took three times as long that way, and one in pieces of 16 half as long.
  bool is_cheaper_to_divide(const Expr& divisor) const {
    const auto value = static_cast<uint64_t>(divisor.constant().value_or(INT64_MAX));
    return value / lanes_ < (std::has_single_bit(value) ? 8 : 4);
  }

  /// The quotients that stand still for a vector or more, where knowing that saves work.
  void choose_quotients(VectorLoop& loop, Knowledge& knowledge) {
    for (const Expr& quotient : quotients_) {
      const Expr dividend = knowledge.restated(quotient.atom()->operands[0]);
      const Expr& divisor = quotient.atom()->operands[1];
      const auto tests_it = [&](const Expr& condition) {
        return !any_vector_.steps_of(condition).has_value() ||
               (is_uniform(condition) &&
                contains(condition, [&](const Atom& atom) { return Expr(atom) == quotient; }));
      };
      const int64_t rise = slope(dividend, coordinate_).value_or(0).constant().value_or(0);
      if (rise <= 0 || depends_on(divisor, coordinate_) ||
          divisor.constant().value_or(INT64_MAX) / rise < lanes_ ||
          (is_cheaper_to_divide(divisor) && is_uniform(quotient) &&
           std::ranges::none_of(conditions_, tests_it)))
        continue;
      loop.quotients.push_back({quotient, dividend, new_symbol_()});
      knowledge.quotients[quotient] = loop.quotients.back().symbol;
    }
  }

  /// Takes `wanted` to hold, and then each other condition that still can.
  VectorLoop::Version version_for(std::vector<Expr> wanted, const std::vector<Expr>& testable,
                                  Knowledge knowledge) const {
    wanted.insert(wanted.end(), testable.begin(), testable.end());
    std::vector<Expr> assumed;
    const auto follows = [&](const Expr& e) {
      return std::ranges::any_of(assumed, [&](const Expr& other) { return implies(other, e); });
    };
    for (const Expr& condition : wanted) {
      const bool holds = !follows(negation(condition));
      knowledge.truths.emplace(condition, holds);
      if (!holds || follows(condition)) continue;
      std::erase_if(assumed, [&](const Expr& other) { return implies(condition, other); });
      assumed.push_back(condition);
    }
    for (Expr& guard : assumed) guard = knowledge.restated(guard);
    return {assumed, SweepBody(program_, sweep_, std::move(knowledge))};
  }

  void choose_versions(VectorLoop& loop) {
    Knowledge knowledge;
    choose_quotients(loop, knowledge);
    const auto is_untestable = [&](const Expr& condition) {
      const std::optional<Expr> step = slope(knowledge.restated(condition), coordinate_);
      return !step || !step->is_constant();
    };
    std::vector<Expr> testable = conditions_;
    std::erase_if(testable, is_untestable);
    if (testable.empty() && loop.quotients.empty()) return;

    // Each side of a Select gets a version, unless it can share one, as those of a stencil do.
    for (const Node* node : sweep_.body) {
      if (node->op != Op::Mask || loop.versions.size() == kMostVersions) continue;
      std::vector<Expr> wanted = node->map.conditions;
      std::erase_if(wanted, is_untestable);
      const auto serves = [&](const VectorLoop::Version& version) {
        return version.body.conditions_of(*node).has_value();
      };
      if (std::ranges::none_of(loop.versions, serves))
        loop.versions.push_back(version_for(wanted, testable, knowledge));
    }
    if (loop.versions.empty()) loop.versions.push_back(version_for({}, testable, knowledge));

    // A test that is the same along the whole loop is cheap, so it must spare other work.
    const auto moves = [&](const Expr& e) { return depends_on(e, coordinate_); };
    const auto spares_work = [&](const VectorLoop::Version& version) {
      return 3 * version.body.cost() <= 2 * whole_.cost();
    };
    if (loop.quotients.empty() && std::ranges::none_of(testable, moves) &&
        std::ranges::none_of(loop.versions, spares_work))
      loop.versions.clear();
  }

  const Program& program_;
  const Node& sweep_;
  Expr extent_;
  Expr coordinate_;
  int lanes_;
  int64_t chunk_;
  std::function<Expr()> new_symbol_;
  SweepBody whole_;
  LanePatterns any_vector_;
  std::vector<Expr> conditions_;
  std::vector<Expr> quotients_;
};

}  // namespace

std::vector<Expr> quotients_along(const Expr& e, const Expr& coordinate) {
  std::vector<Expr> quotients;
  for (const Term& term : e.terms()) {
    for (const AtomRef& atom : term.factors) {
      const Expr part(atom);
      if (atom->is_variable() || !depends_on(part, coordinate)) continue;
      for (const Expr& operand : atom->operands) {
        for (const Expr& inner : quotients_along(operand, coordinate)) add_once(quotients, inner);
      }
      if (atom->kind == Atom::Kind::FloorDiv && !contains(part, &Atom::is_indexed_axis))
        add_once(quotients, part);
    }
  }
  return quotients;
}

std::optional<int64_t> period_of(std::span<const Expr> quotients, int lanes) {
  const int64_t longest = kMostPhases * lanes;
  int64_t period = lanes;
  for (const Expr& quotient : quotients) {
    const std::optional<int64_t> divisor = quotient.atom()->operands[1].constant();
    if (!divisor || *divisor > longest) return std::nullopt;
    period = std::lcm(period, *divisor);
    if (period > longest) return std::nullopt;
  }
  return period;
}

VectorLoop plan_vector_loop(const Program& program, const Node& sweep, int lanes, int64_t chunk,
                            const std::function<Expr()>& new_symbol) {
  return Planner(program, sweep, lanes, chunk, new_symbol).run();
}

bool follows_patterns(const Program& program, const Node& sweep, int lanes) {
  const auto any_symbol = [] { return loaded_symbol(INT32_MIN); };
  const auto phases = Planner(program, sweep, lanes, 0, any_symbol).choose_phases();
  return !phases.empty() && std::ranges::all_of(phases, [](const VectorLoop::Phase& phase) {
    const LanePatterns patterns(phase.vector);
    return std::ranges::all_of(phase.body.inside(), [&](const Node* node) {
      const std::optional<Place> place = node->op == Op::Load && node->indices().empty()
                                             ? phase.body.place_of(*node)
                                             : std::nullopt;
      if (!place) return true;
      const std::optional<LanePatterns::Holding> holding = patterns.where(place->conditions);
      return holding && patterns.runs_of(place->offset, holding->lanes);
    });
  });
}

}  // namespace tegula::cpu
