// The parts of Expr that reason about ranges: the prover, and the atoms that it simplifies.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/expr.h"

namespace tegula::ir {
namespace {

using Kind = Atom::Kind;

Expr from_term(Term term) { return {{std::move(term)}, 0}; }

/// All terms, the constant included as one without factors.
std::vector<Term> all_terms(const Expr& e) {
  std::vector<Term> terms(e.terms().begin(), e.terms().end());
  if (e.constant_term() != 0) terms.push_back({e.constant_term(), {}});
  return terms;
}

/// Removes one copy of `atom` from `factors`, if there is one.
bool remove_factor(std::vector<AtomRef>& factors, const Atom& atom) {
  const auto found = std::find_if(factors.begin(), factors.end(),
                                  [&](const AtomRef& other) { return compare(*other, atom) == 0; });
  if (found == factors.end()) return false;
  factors.erase(found);
  return true;
}

std::optional<Term> divide_exactly(Term term, const Term& divisor) {
  if (divisor.coefficient <= 0 || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const AtomRef& factor : divisor.factors) {
    if (!remove_factor(term.factors, *factor)) return std::nullopt;
  }
  return term;
}

/// `a = quotient * b + rest`, taking out the multiples of `b` that stand whole in `a`.
struct Division {
  Expr quotient;
  Expr rest;
};

Division take_multiples(const Expr& a, const Expr& b) {
  const std::vector<Term> divisor = all_terms(b);
  const auto lead = std::find_if(divisor.begin(), divisor.end(),
                                 [](const Term& term) { return term.coefficient > 0; });
  Division result{0, a};
  if (lead == divisor.end()) return result;
  for (const Term& term : all_terms(a)) {
    const std::optional<Term> part = divide_exactly(term, *lead);
    if (!part) continue;
    const Expr rest = result.rest - from_term(*part) * b;
    if (all_terms(rest).size() >= all_terms(result.rest).size()) continue;
    result = {result.quotient + from_term(*part), rest};
  }
  return result;
}

double largest_coefficient(const Expr& e) {
  double largest = std::fabs(static_cast<double>(e.constant_term()));
  for (const Term& term : e.terms()) {
    largest = std::max(largest, std::fabs(static_cast<double>(term.coefficient)));
  }
  return largest;
}

/// Proves `e >= 0` by replacing one atom at a time with a bound, until every term is plainly
/// non-negative. It backtracks over the choice of atom, within a budget.
class Prover {
 public:
  bool proves(const Expr& e) {
    if (is_plain(e)) return true;
    for (const AtomRef& atom : bounded_atoms(e)) {
      if (steps_left_-- <= 0) return false;
      if (proves_without(e, *atom)) return true;
    }
    return false;
  }

 private:
  bool is_nonnegative(const Atom& atom) {
    switch (atom.kind) {
      case Kind::Scalar:
      case Kind::Loaded:
      case Kind::Real: return false;
      case Kind::FloorDiv: return proves(atom.operands[0]);
      case Kind::Min: return proves(atom.operands[0]) && proves(atom.operands[1]);
      case Kind::Max: return proves(atom.operands[0]) || proves(atom.operands[1]);
      default: return !atom.is_indexed_axis();
    }
  }

  bool is_plain(const Expr& e) {
    const auto negative = [](const Term& term) { return term.coefficient < 0; };
    if (e.constant_term() < 0 || std::ranges::any_of(e.terms(), negative)) return false;
    return std::ranges::all_of(e.terms(), [&](const Term& term) {
      return std::ranges::all_of(term.factors,
                                 [&](const AtomRef& a) { return is_nonnegative(*a); });
    });
  }

  /// Inner things first: their bounds mention outer ones, which may then cancel.
  static std::vector<AtomRef> bounded_atoms(const Expr& e) {
    std::vector<AtomRef> atoms;
    for (const Term& term : e.terms()) {
      for (const AtomRef& factor : term.factors) {
        const bool unbounded = factor->operands.empty() || factor->kind == Kind::Real;
        const auto same = [&](const AtomRef& other) { return compare(*other, *factor) == 0; };
        if (!unbounded && std::ranges::none_of(atoms, same)) atoms.push_back(factor);
      }
    }
    const auto rank = [](const AtomRef& atom) {
      if (!atom->is_variable()) return std::pair(atom->kind == Kind::FloorDiv ? 0 : 2, 0);
      return std::pair(atom->kind == Kind::Axis ? 1 : 3, -atom->id);
    };
    std::ranges::stable_sort(atoms, {}, rank);
    return atoms;
  }

  bool proves_without(const Expr& e, const Atom& atom) {
    std::vector<Term> with;
    std::vector<Term> without;
    for (Term term : e.terms()) {
      const bool found = remove_factor(term.factors, atom);
      (found ? with : without).push_back(std::move(term));
    }
    const Expr weight(std::move(with), 0);
    const Expr rest(std::move(without), e.constant_term());
    const bool rises = is_plain(weight);
    if (!rises && !is_plain(-weight)) return false;

    // Coefficients wrap, and a wrapped one would prove anything.
    for (const Expr& operand : atom.operands) {
      const Expr& scaled = atom.kind == Kind::FloorDiv ? e : weight;
      const double bound = (largest_coefficient(scaled) + 1) * (largest_coefficient(operand) + 1);
      if (bound + largest_coefficient(rest) > 0x1p60) return false;
    }

    const auto holds_at = [&](const Expr& bound) { return proves(weight * bound + rest); };
    const Expr& a = atom.operands.front();
    const Expr& b = atom.operands.back();
    switch (atom.kind) {
      case Kind::Counter:
      case Kind::Axis: return holds_at(rises ? Expr(0) : a - 1);
      case Kind::Min:
      case Kind::Max:
        if (rises == (atom.kind == Kind::Min)) return holds_at(a) && holds_at(b);
        return holds_at(a) || holds_at(b);
      case Kind::FloorDiv: {
        // b * (a / b) lies in [a - b + 1, a], and e >= 0 exactly when b * e > -b.
        const Expr multiple = rises ? a - b + 1 : a;
        const Division parts = take_multiples(weight, b);
        if (parts.rest == 0) return proves(parts.quotient * multiple + rest);
        return proves(weight * multiple + b * rest + b - 1);
      }
      default: return holds_at(rises ? 0 : 1);
    }
  }

  int steps_left_ = 48;
};

bool proves_below(const Expr& a, const Expr& limit) {
  return proves_nonnegative(a) && proves_nonnegative(limit - 1 - a);
}

/// The largest monomial that divides both.
Term common_factor(const Term& a, const Term& b) {
  Term common{std::gcd(a.coefficient % b.coefficient, b.coefficient), {}};
  std::vector<AtomRef> left = a.factors;
  for (const AtomRef& factor : b.factors) {
    if (remove_factor(left, *factor)) common.factors.push_back(factor);
  }
  return common;
}

/// (g * u + v) / (g * c) = u / c where 0 <= v < g.
std::optional<Expr> cancel_common_factor(const Expr& a, const Expr& b) {
  const std::vector<Term> divisor = all_terms(b);
  if (divisor.size() != 1 || divisor[0].coefficient <= 0) return std::nullopt;
  for (const Term& term : a.terms()) {
    const Term common = common_factor(term, divisor[0]);
    const Expr g = from_term(common);
    // A positive product may have negative factors.
    if (g == 1 || g == b || !proves_nonnegative(g)) continue;
    const Division parts = take_multiples(a, g);
    if (proves_below(parts.rest, g)) {
      return floor_div(parts.quotient, from_term(*divide_exactly(divisor[0], common)));
    }
  }
  return std::nullopt;
}

/// (58 * i + j) / 57 = i where 0 <= i + j < 57, as in the index of a sliding window.
std::optional<Expr> split_coefficients(const Expr& a, const Expr& b) {
  if (!b.is_constant()) return std::nullopt;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  for (Term& term : terms) term.coefficient /= b.constant_term();
  const Expr quotient(std::move(terms), 0);
  if (quotient == 0 || !proves_below(a - quotient * b, b)) return std::nullopt;
  return quotient;
}

/// `a - b`, unless its coefficients might wrap.
std::optional<Expr> difference(const Expr& a, const Expr& b) {
  if (largest_coefficient(a) + largest_coefficient(b) > 0x1p62) return std::nullopt;
  return a - b;
}

Expr extreme(Kind kind, const Expr& a, const Expr& b) {
  const bool smaller = kind == Kind::Min;
  if (a.is_constant() && b.is_constant()) {
    return (a.constant_term() < b.constant_term()) == smaller ? a : b;
  }
  if (const std::optional<Expr> gap = difference(a, b)) {
    if (proves_nonnegative(*gap)) return smaller ? b : a;
    if (proves_nonnegative(-*gap)) return smaller ? a : b;
  }
  return Expr(compare(a, b) < 0 ? Atom{kind, 0, {a, b}} : Atom{kind, 0, {b, a}});
}

}  // namespace

bool proves_nonnegative(const Expr& e) { return Prover().proves(e); }

Expr floor_div(const Expr& a, const Expr& b) {
  if (b == 1) return a;
  auto [quotient, rest] = Division{0, a};
  if (const std::optional<int64_t> divisor = b.constant()) {
    if (*divisor <= 0) return 0;
    const int64_t constant = a.constant_term();
    quotient = constant / *divisor - (constant % *divisor < 0 ? 1 : 0);
    rest = a - quotient * b;
  }
  const Division parts = take_multiples(rest, b);
  quotient = quotient + parts.quotient;
  rest = parts.rest;
  if (rest == 0 || proves_below(rest, b)) return quotient;

  if (const std::optional<Expr> whole = split_coefficients(rest, b)) return quotient + *whole;

  // (x / c + k) / b = (x + c * k) / (c * b).
  const Expr variable_part = rest - rest.constant_term();
  if (const Atom* inner = variable_part.atom(); inner != nullptr && inner->kind == Kind::FloorDiv) {
    const Expr& c = inner->operands[1];
    // A coordinate is divided by real sizes. Otherwise c may be any integer, and c * b may wrap.
    const bool is_modest = (!contains(c, Kind::Scalar) && !contains(c, Kind::Loaded)) ||
                           contains(inner->operands[0], Kind::Axis) ||
                           (contains(inner->operands[0], Kind::Counter) && proves_nonnegative(c));
    if (is_modest &&
        largest_coefficient(c) * (largest_coefficient(b) + largest_coefficient(rest)) < 0x1p62) {
      return quotient + floor_div(inner->operands[0] + c * rest.constant_term(), c * b);
    }
  }
  if (std::optional<Expr> reduced = cancel_common_factor(rest, b)) return quotient + *reduced;
  return quotient + Expr(Atom{Kind::FloorDiv, 0, {rest, b}});
}

Expr ceil_div(const Expr& a, const Expr& b) { return floor_div(a + b - 1, b); }
Expr mod(const Expr& a, const Expr& b) { return a - b * floor_div(a, b); }
Expr min(const Expr& a, const Expr& b) { return extreme(Kind::Min, a, b); }
Expr max(const Expr& a, const Expr& b) { return extreme(Kind::Max, a, b); }

Expr at_least(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return a.constant_term() >= b.constant_term() ? 1 : 0;
  const std::optional<Expr> gap = difference(a, b);
  if (!gap) return equals(max(a, b), a);
  if (proves_nonnegative(*gap)) return 1;
  if (proves_nonnegative(-*gap - 1)) return 0;
  return Expr(Atom{Kind::NonNegative, 0, {*gap}});
}

Expr equals(const Expr& a, const Expr& b) {
  const Expr gap = a - b;
  if (gap.is_constant()) return gap == 0 ? 1 : 0;
  if (difference(a, b) && (proves_nonnegative(gap - 1) || proves_nonnegative(-gap - 1))) return 0;
  return Expr(Atom{Kind::IsZero, 0, {gap.terms().front().coefficient > 0 ? gap : -gap}});
}

Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  return condition * (if_true - if_false) + if_false;
}

}  // namespace tegula::ir
