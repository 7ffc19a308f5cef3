#include "transforms/broadcasts.h"

#include <algorithm>
#include <unordered_map>

#include "ops/common.h"
#include "ops/marks.h"

namespace tegula::transforms {

using namespace ops;
using ir::Op;

namespace {

/// Of the operations that are looked through, from the terms down.
constexpr int kMostDepth = 8;

/// A sum whose terms hold an earlier total `t` of the backward would need a pass of its own. As
/// `sum(a + t b)` is `sum(a) + t sum(b)`, it can share the pass of `t`: so in a layer norm.
class Summer {
 public:
  Summer(const Shape& shape, std::vector<bool> is_summed, int first_id)
      : is_summed_(std::move(is_summed)), first_id_(first_id) {
    Shape kept, summed, narrow = shape;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      (is_summed_[dim] ? summed : kept).push_back(shape[dim]);
      if (is_summed_[dim]) narrow[dim] = 1;
    }
    kept.push_back(ir::element_count(summed));
    const std::vector<Expr> axes = ir::axes_of(kept), narrow_axes = ir::axes_of(narrow);
    const std::vector<Expr> within = ir::unflatten_index(axes.back(), summed);
    rows_.domain = kept;
    back_.domain = narrow;
    for (size_t dim = 0; dim < narrow.size(); ++dim) {
      const size_t before = back_.index.size();
      rows_.index.push_back(is_summed_[dim] ? within[dim - before] : axes[before]);
      if (!is_summed_[dim]) back_.index.push_back(narrow_axes[dim]);
    }
  }

  const Shape& narrow() const { return back_.domain; }

  Value sum(Value g) {
    const Term whole = seen_through(g, IndexMap::identity(g->shape));
    // An empty row has no element to take a factor from.
    const bool has_terms = ir::proves_nonnegative(trace().resolve(rows_.domain.back()) - 1);
    return has_terms && waits(g) && can_part(whole, kMostDepth) ? parted(whole).value()
                                                                : plain(g).value();
  }

 private:
  /// The map leads from the shape that is summed to the value.
  struct Term {
    Value value;
    IndexMap map;
  };

  static Term seen_through(Value value, IndexMap map) {
    for (; value->op == Op::Reindex && !is_mark(value) && value->map.conditions.empty();
         value = value->operands[0])
      map = compose(map, value->map);
    return {value, map};
  }

  static Term operand_of(const Term& term, size_t k) {
    return seen_through(term.value->operands[k], term.map);
  }

  Formula plain(Value g) const {
    return formula(
        builder().reindex(builder().reduce(Primitive::Add, builder().reindex(g, rows_)), back_));
  }

  bool is_uniform(const Term& term) const {
    for (size_t dim = 0; dim < is_summed_.size(); ++dim) {
      if (is_summed_[dim] && term.map.uses_axis(dim)) return term.value->op == Op::Constant;
    }
    return true;
  }

  /// Whether it comes from a total of the backward, by nodes that fuse with it.
  bool waits(Value value) {
    if (value->id < first_id_) return false;
    if (value->op != Op::Elementwise && value->op != Op::Reindex) return value->op == Op::Reduce;
    if (const auto known = waits_.find(value); known != waits_.end()) return known->second;
    const bool found = std::ranges::any_of(value->operands, [&](Value v) { return waits(v); });
    return waits_[value] = found;
  }

  /// Of a product, the position of a factor that is the same all along a row.
  std::optional<size_t> uniform_factor(const Term& term) const {
    for (const size_t k : {0, 1}) {
      if (term.value->is(Primitive::Mul) && is_uniform(operand_of(term, k))) return k;
    }
    return std::nullopt;
  }

  bool can_part(const Term& term, int depth) {
    if (!waits(term.value)) return true;
    if (depth == 0) return false;
    const auto goes_on = [&](size_t k) { return can_part(operand_of(term, k), depth - 1); };
    if (const auto k = uniform_factor(term)) return goes_on(1 - *k);
    return term.value->is(Primitive::Add) ? goes_on(0) && goes_on(1)
                                          : term.value->is(Primitive::Neg) && goes_on(0);
  }

  Formula parted(const Term& term) {
    if (!waits(term.value)) return plain(builder().reindex(term.value, term.map));
    if (const auto k = uniform_factor(term)) {
      const auto [factor, map] = operand_of(term, *k);
      return formula(builder().reindex(factor, compose(IndexMap::identity(narrow()), map))) *
             parted(operand_of(term, 1 - *k));
    }
    const Formula first = parted(operand_of(term, 0));
    return term.value->is(Primitive::Neg) ? -first : first + parted(operand_of(term, 1));
  }

  std::vector<bool> is_summed_;
  int first_id_;
  IndexMap rows_, back_;
  std::unordered_map<Value, bool> waits_;
};

}  // namespace

Value without_broadcasts(Value g, IndexMap& map, int first_id) {
  std::vector<bool> is_summed;
  for (size_t dim = 0; dim < map.domain.size(); ++dim)
    is_summed.push_back(map.domain[dim] != 1 && !map.uses_axis(dim));
  if (std::ranges::count(is_summed, true) == 0) return g;
  Summer summer(map.domain, is_summed, first_id);
  map = compose(IndexMap::identity(summer.narrow()), map);
  return summer.sum(g);
}

}  // namespace tegula::transforms
