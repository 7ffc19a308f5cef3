#include "ops/footprint.h"

#include <algorithm>

namespace tegula::ops {

using ir::Expr;

Footprint::Footprint(const ir::IndexMap& map) {
  const std::vector<Expr> axes = ir::axes_of(map.domain);
  const ir::Shape corner(axes.size());
  Expr has_elements = 1;
  for (const Expr& size : map.domain) has_elements = has_elements * ir::at_least(size, 1);
  for (const Expr& index : map.index) {
    first.push_back(ir::substitute_axes(index, corner));
    const Expr moving = index - first.back();
    const auto axis = std::ranges::find(axes, moving);
    const auto follows = [&](const Expr& other) { return ir::depends_on(other, moving); };
    const bool is_run = axis != axes.end() && std::ranges::count_if(map.index, follows) == 1;
    count.push_back(is_run ? map.domain[axis - axes.begin()] : 1);
    is_whole &= is_run || moving == 0;
  }
  // One more dim, so that an access to no elements meets nothing even in a 0-d buffer.
  first.emplace_back(0);
  count.push_back(has_elements);
}

Expr Footprint::meets(const Footprint& other) const {
  Expr result = 1;
  for (size_t dim = 0; dim < first.size() && result != 0; ++dim) {
    const Expr gap = other.first[dim] - first[dim];
    result = result * ir::at_least(count[dim] - 1, gap) * ir::at_least(other.count[dim] - 1, -gap);
  }
  return result;
}

ir::Shape Footprint::first_shared(const Footprint& other) const {
  ir::Shape index;
  for (size_t dim = 0; dim + 1 < first.size(); ++dim)
    index.push_back(ir::max(first[dim], other.first[dim]));
  return index;
}

}  // namespace tegula::ops
