// Bounds that hold throughout a kernel, by interval arithmetic over the atoms of an Expr.
#include <algorithm>

#include "ir/expr.h"

namespace tegula::ir {
namespace {

using Kind = Atom::Kind;
using Bound = std::optional<Expr>;

/// A constant bound up to this is a tile's size. It is worth more than a tighter one that is known
/// only at run time, since it lets a tile live in registers.
constexpr int64_t kLargestTileExtent = int64_t{1} << 16;
/// A constant bound from here on only says that a user's integer was kept from overflowing.
constexpr int64_t kNoRealBound = int64_t{1} << 40;

Bound bound_of(const Expr& e, bool upper);

bool is_tile_extent(const Bound& bound) {
  return bound && bound->is_constant() && bound->constant_term() >= -kLargestTileExtent &&
         bound->constant_term() <= kLargestTileExtent;
}

/// Of a Min from above or a Max from below, where either operand's bound is one.
Bound tighter(const Atom& atom, const Bound& a, const Bound& b, bool upper) {
  if (!a || !b) return a ? a : b;
  // What is left of a constant size, `1536 - 64 * i`, is no tile's size.
  const auto is_clamp = [](const Expr& e) { return e.is_constant() || e.atom() != nullptr; };
  if (is_tile_extent(a) && !b->is_constant() && is_clamp(atom.operands[0])) return a;
  if (is_tile_extent(b) && !a->is_constant() && is_clamp(atom.operands[1])) return b;
  return upper ? min(*a, *b) : max(*a, *b);
}

Bound bound_from_operands(const Atom& atom, bool upper) {
  if (atom.kind == Kind::Loaded) return std::nullopt;
  if (atom.kind == Kind::Counter) {
    const Bound extent = upper ? bound_of(atom.operands[0], true) : Bound(1);
    return extent ? Bound(*extent - 1) : std::nullopt;
  }
  if (atom.kind == Kind::Min || atom.kind == Kind::Max) {
    const Bound a = bound_of(atom.operands[0], upper);
    const Bound b = bound_of(atom.operands[1], upper);
    if (upper == (atom.kind == Kind::Min)) return tighter(atom, a, b, upper);
    return a && b ? Bound(upper ? max(*a, *b) : min(*a, *b)) : std::nullopt;
  }
  if (atom.kind == Kind::FloorDiv && !varies_in_kernel(atom.operands[1])) {
    const Bound dividend = bound_of(atom.operands[0], upper);
    return dividend ? Bound(floor_div(*dividend, atom.operands[1])) : std::nullopt;
  }

  if (atom.kind == Kind::NonNegative || atom.kind == Kind::IsZero) return upper ? 1 : 0;
  if (atom.kind != Kind::FloorDiv || !proves_nonnegative(atom.operands[0])) return std::nullopt;
  return upper ? bound_of(atom.operands[0], true) : Bound(0);
}

Bound bound_of(const Atom& atom, bool upper) {
  const Expr whole(atom);
  if (varies_in_kernel(whole)) return bound_from_operands(atom, upper);
  const Bound bound = atom.kind == Kind::Min || atom.kind == Kind::Max
                          ? bound_from_operands(atom, upper)
                          : std::nullopt;
  return is_tile_extent(bound) ? bound : whole;
}

/// Of the size of a factor whose sign is not known.
Bound magnitude_of(const Atom& atom) {
  const Bound most = bound_of(atom, true);
  const Bound least = bound_of(atom, false);
  return most && least ? Bound(max(*most, -*least)) : std::nullopt;
}

Bound bound_of(const Term& term, bool upper) {
  const Expr whole({term}, 0);
  const bool rises = (term.coefficient > 0) == upper;
  if (term.factors.size() == 1) {
    const Bound bound = bound_of(*term.factors[0], rises);
    return bound ? Bound(*bound * term.coefficient) : std::nullopt;
  }
  const auto is_nonnegative = [](const AtomRef& factor) {
    return proves_nonnegative(Expr(factor));
  };
  const bool keeps_sign = std::ranges::all_of(term.factors, is_nonnegative);
  if (!varies_in_kernel(whole) && (!keeps_sign || !rises)) return whole;
  if (keeps_sign && !rises) return 0;
  Bound product = rises ? term.coefficient : -term.coefficient;
  for (const AtomRef& factor : term.factors) {
    const Bound bound = is_nonnegative(factor) ? bound_of(*factor, true) : magnitude_of(*factor);
    // The counter of a loop that runs once at most, whatever its step.
    if (bound && max(*bound, 0) == 0) return 0;
    product = product && bound ? Bound(*product * max(*bound, 0)) : std::nullopt;
  }
  return product;
}

Bound sum_of_bounds(const Expr& e, bool upper) {
  Expr sum = e.constant_term();
  for (const Term& term : e.terms()) {
    const Bound bound = bound_of(term, upper);
    if (!bound) return std::nullopt;
    sum = sum + *bound;
  }
  const bool is_vacuous =
      upper ? sum.constant_term() >= kNoRealBound : sum.constant_term() <= -kNoRealBound;
  if (!is_vacuous) return sum;
  return e.is_constant() || varies_in_kernel(e) ? std::nullopt : Bound(e);
}

/// What is left of a run-time size, as in `n - i % 3` or `min(stop, n) - i % 3`, has no constant
/// bound. But the other terms may, and that one has a bound of its own.
Bound bound_in_parts(const Expr& e, bool upper) {
  std::vector<Term> terms(e.terms().begin(), e.terms().end());
  std::erase_if(terms, [](const Term& term) { return !varies_in_kernel(Expr({term}, 0)); });
  if (!terms.empty() && terms.size() < e.terms().size()) {
    const Expr varying(std::move(terms), 0);
    const Bound bound = bound_of(varying, upper);
    return bound ? Bound(e - varying + *bound) : std::nullopt;
  }
  for (const Term& term : terms) {
    const Bound own = terms.size() > 1 ? bound_of(term, upper) : std::nullopt;
    if (!own || own->is_constant()) continue;
    const Bound rest = bound_of(e - Expr({term}, 0), upper);
    return rest ? Bound(*own + *rest) : std::nullopt;
  }
  return std::nullopt;
}

/// The prover sees terms cancel, as in `i - 7 * (i / 7)`, and has dropped any clamp that it could.
Bound bound_of(const Expr& e, bool upper) {
  const Bound sum = sum_of_bounds(e, upper);
  const auto is_quotient = [](const Term& term) {
    return term.factors[0]->kind == Kind::FloorDiv && varies_in_kernel(Expr(term.factors[0]));
  };
  if (sum && (e.terms().size() < 2 || std::ranges::none_of(e.terms(), is_quotient))) return sum;
  const int64_t sign = upper ? 1 : -1;
  const auto holds = [&](int64_t most) { return proves_nonnegative(most - sign * e); };
  int64_t proved = is_tile_extent(sum) ? sign * sum->constant_term() - 1 : kLargestTileExtent;
  if (!holds(proved)) return sum ? sum : bound_in_parts(e, upper);
  for (int64_t step = 2 * kLargestTileExtent; step > 0; step /= 2) {
    if (holds(proved - step)) proved -= step;
  }
  return sign * proved;
}

}  // namespace

std::optional<Expr> upper_bound(const Expr& e) {
  const Bound bound = bound_of(e, true);
  return varies_in_kernel(e) || is_tile_extent(bound) ? bound : e;
}

}  // namespace tegula::ir
