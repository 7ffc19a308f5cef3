#include "transforms/inverse_map.h"

#include <algorithm>
#include <set>

namespace tegula::transforms {
namespace {

using ir::Atom;
using ir::Expr;

using Quotients = std::set<Expr, ir::ExprOrder>;

bool has_axis(const Expr& e) { return ir::contains(e, Atom::Kind::Axis); }

void add_quotients(const Expr& e, Quotients& found) {
  ir::contains(e, [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::FloorDiv && has_axis(atom.operands[0])) found.insert(Expr(atom));
    return false;
  });
}

Quotients quotients_in(std::initializer_list<Expr> list) {
  Quotients found;
  for (const Expr& e : list) add_quotients(e, found);
  return found;
}

/// The source's coordinates are the first axes, and the unknowns are the axes after them.
class Solver {
 public:
  Solver(const ir::IndexMap& map, const ir::Shape& source)
      : source_(source), next_axis_(static_cast<int>(source.size())) {
    for (const Expr& extent : map.domain) point_.push_back(add_unknown(extent));
    for (const Expr& e : map.conditions) {
      if (!is_indexed(e)) conditions_.push_back(ir::substitute_axes(e, point_));
    }
    const std::vector<Expr> place = ir::axes_of(source);
    for (size_t dim = 0; dim < source.size(); ++dim) {
      if (!is_indexed(map.index[dim]))
        equations_.push_back(
            {ir::substitute_axes(map.index[dim], point_), place[dim], source[dim]});
    }
  }

  std::optional<ir::IndexMap> solve() {
    while (join_two_equations() || split_an_unknown()) {
    }
    if (!std::ranges::all_of(equations_, [&](Equation& each) { return solve(each); }))
      return std::nullopt;
    free_.insert(free_.end(), unknowns_.begin(), unknowns_.end());
    // The free unknowns become the last axes.
    ir::IndexMap inverse{source_, {}};
    std::vector<Expr> axes = ir::axes_of(source_);
    axes.resize(next_axis_);
    for (const Unknown& each : free_) {
      axes[each.axis.atom()->id] = ir::axis(static_cast<int>(inverse.domain.size()), each.extent);
      inverse.domain.push_back(each.extent);
    }
    for (const Expr& e : point_) inverse.index.push_back(ir::substitute_axes(e, axes));
    for (const Expr& e : conditions_) inverse.require_nonnegative(ir::substitute_axes(e, axes));
    return inverse;
  }

 private:
  struct Unknown {
    Expr axis, extent;
  };
  /// `left` has the unknowns. Both sides lie within `extent`.
  struct Equation {
    Expr left, right, extent;
  };
  struct Digit {
    Unknown unknown;
    Expr weight;
  };

  static bool is_indexed(const Expr& e) {
    return ir::contains(e, [](const Atom& atom) { return atom.is_indexed_axis(); });
  }

  Expr add_unknown(const Expr& extent) {
    if (extent == 1) return 0;
    return unknowns_.emplace_back(Unknown{ir::axis(next_axis_++, extent), extent}).axis;
  }

  void drop(const Expr& axis) {
    std::erase_if(unknowns_, [&](const Unknown& each) { return each.axis == axis; });
  }

  void assign(const Expr& axis, const Expr& value) {
    for (std::vector<Expr>* list : {&point_, &conditions_}) {
      for (Expr& e : *list) e = ir::substitute(e, axis, value);
    }
    for (Equation& each : equations_) each.left = ir::substitute(each.left, axis, value);
    drop(axis);
  }

  /// The coordinates that a reshape divides a position into add up to it again.
  bool join_two_equations() {
    for (Equation& outer : equations_) {
      for (auto inner = equations_.begin(); inner != equations_.end(); ++inner) {
        if (&outer == &*inner) continue;
        const Expr left = outer.left * inner->extent + inner->left;
        if (quotients_in({left}).size() >= quotients_in({outer.left, inner->left}).size()) continue;
        outer = {left, outer.right * inner->extent + inner->right, outer.extent * inner->extent};
        equations_.erase(inner);
        return true;
      }
    }
    return false;
  }

  /// An unknown that is divided becomes its quotient and its remainder.
  bool split_an_unknown() {
    Quotients all;
    for (const Equation& each : equations_) add_quotients(each.left, all);
    for (const Expr& quotient : all) {
      const Expr &dividend = quotient.atom()->operands[0], &divisor = quotient.atom()->operands[1];
      const auto found = std::ranges::find(unknowns_, dividend, &Unknown::axis);
      // The largest divisor goes first, since the others then divide only the remainder.
      const bool is_largest = std::ranges::none_of(all, [&](const Expr& other) {
        const std::vector<Expr>& parts = other.atom()->operands;
        return other != quotient && parts[0] == dividend &&
               ir::floor_div(parts[1], divisor) * divisor == parts[1];
      });
      if (found == unknowns_.end() || !is_largest || has_axis(divisor) ||
          next_axis_ + 2 > ir::kFirstIndexedAxis)
        continue;
      const Expr extent = found->extent;
      const Expr whole = ir::floor_div(extent, divisor);
      const Expr high =
          add_unknown(whole * divisor == extent ? whole : ir::ceil_div(extent, divisor));
      const Expr value = high * divisor + add_unknown(divisor);
      for (Equation& each : equations_) {
        each.left = ir::substitute(each.left, [&](const Atom& atom) {
          return ir::compare(atom, *quotient.atom()) == 0 ? std::optional(high) : std::nullopt;
        });
      }
      assign(dividend, value);
      conditions_.push_back(extent - 1 - value);
      return true;
    }
    return false;
  }

  /// The unknowns of `equation`, each with a weight of at least 0.
  std::optional<std::vector<Digit>> digits_of(const Equation& equation) {
    std::vector<Digit> digits;
    for (const Unknown& each : std::vector(unknowns_)) {
      const std::optional<Expr> weight = ir::slope(equation.left, each.axis);
      if (!weight || has_axis(*weight)) return std::nullopt;
      if (*weight == 0) continue;
      if (ir::proves_nonnegative(*weight)) {
        digits.push_back({each, *weight});
      } else if (ir::proves_nonnegative(-*weight)) {
        const Expr reversed = add_unknown(each.extent);
        assign(each.axis, each.extent - 1 - reversed);
        digits.push_back({{reversed, each.extent}, -*weight});
      } else {
        return std::nullopt;
      }
    }
    return digits;
  }

  /// Reads the unknowns off as the digits of a number. Where they overlap, as a window's taps and
  /// places do, the shortest is left free.
  bool solve(Equation& equation) {
    std::optional<std::vector<Digit>> digits = digits_of(equation);
    if (!digits) return false;
    while (!digits->empty()) {
      Expr span;
      for (const Digit& each : *digits) span = span + each.weight * (each.unknown.extent - 1);
      auto chosen = std::ranges::find_if(*digits, [&](const Digit& each) {
        const Expr of_others = span - each.weight * (each.unknown.extent - 1);
        return digits->size() == 1 || ir::proves_nonnegative(each.weight - 1 - of_others);
      });
      if (chosen == digits->end()) {
        chosen = std::ranges::min_element(*digits, {}, [](const Digit& each) {
          return each.unknown.extent.constant().value_or(INT64_MAX);
        });
        if (!chosen->unknown.extent.is_constant()) return false;
        free_.push_back(chosen->unknown);
        drop(chosen->unknown.axis);
      } else {
        Expr rest = equation.right - equation.left;
        for (const Digit& each : *digits) rest = rest + each.weight * each.unknown.axis;
        const Expr value = ir::floor_div(rest, chosen->weight);
        assign(chosen->unknown.axis, value);
        conditions_.insert(conditions_.end(), {value, chosen->unknown.extent - 1 - value});
      }
      digits->erase(chosen);
    }
    conditions_.insert(conditions_.end(),
                       {equation.left - equation.right, equation.right - equation.left});
    return true;
  }

  ir::Shape source_;
  int next_axis_;
  std::vector<Unknown> unknowns_, free_;
  /// In the map's domain.
  std::vector<Expr> point_;
  std::vector<Expr> conditions_;
  std::vector<Equation> equations_;
};

}  // namespace

std::optional<ir::IndexMap> inverse_of(const ir::IndexMap& map, const ir::Shape& source) {
  if (map.is_reshape && map.conditions.empty()) return ir::IndexMap::reshape(source, map.domain);
  return Solver(map, source).solve();
}

}  // namespace tegula::transforms
