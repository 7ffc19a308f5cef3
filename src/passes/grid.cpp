#include "passes/grid.h"

#include <algorithm>

#include "support/fail.h"

namespace tegula::passes {

using namespace ir;

Grid::Grid(Shape rows, const std::vector<std::vector<int>>& dims) : rows_(std::move(rows)) {
  std::vector<int> named(rows_.size());
  to_rows_.index.resize(rows_.size());
  for (const std::vector<int>& parts : dims) {
    Shape extents;
    for (const int dim : parts) {
      ++named.at(dim);
      extents.push_back(rows_[dim]);
    }
    const Expr joint = element_count(extents);
    const std::vector<Expr> index =
        unflatten_index(axis(static_cast<int>(to_rows_.domain.size()), joint), extents);
    for (size_t k = 0; k < parts.size(); ++k) to_rows_.index[parts[k]] = index[k];
    to_rows_.domain.push_back(joint);
  }
  ensure(std::ranges::count(named, 1) == std::ssize(named), "a schedule must name each dim once");
}

IndexMap Grid::tile_map(const Member& member, const IndexMap& window) const {
  const IndexMap rows =
      compose(window, compose(to_rows_, IndexMap::reshape(rows_, member.row_shape())));
  const Shape& kept = member.statement.kept();
  IndexMap map{window.domain, std::vector<Expr>(kept.size())};
  for (size_t k = 0; k < member.row_axes.size(); ++k) map.index[member.row_axes[k]] = rows.index[k];
  for (const int dim : member.inner_axes()) {
    map.index[dim] = axis(static_cast<int>(map.domain.size()), kept[dim]);
    map.domain.push_back(kept[dim]);
  }
  return map;
}

std::vector<Expr> Grid::restated(const Member& member, std::vector<Expr> values) const {
  IndexMap map = tile_map(member, IndexMap::identity(shape()));
  if (member.statement.reduce != nullptr)
    map.index.push_back(
        axis(static_cast<int>(map.domain.size()), member.statement.domain().back()));
  for (Expr& value : values) value = substitute_axes(value, map.index);
  return values;
}

}  // namespace tegula::passes
