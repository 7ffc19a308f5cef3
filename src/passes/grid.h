// The rows of a group as a schedule arranges them: permuted, with some dims joined into one.
#pragma once

#include "passes/rows.h"

namespace tegula::passes {

class Grid {
 public:
  /// `dims` are as in ir::Schedule, and must name each of `rows` once.
  Grid(ir::Shape rows, const std::vector<std::vector<int>>& dims);

  const ir::Shape& shape() const { return to_rows_.domain; }

  /// From a tile, which is `window` onto the grid and then the inner dims, to the kept dims.
  ir::IndexMap tile_map(const Member& member, const ir::IndexMap& window) const;
  /// `values` of a member's domain, in terms of the grid, the inner dims and the reduced dim.
  std::vector<ir::Expr> restated(const Member& member, std::vector<ir::Expr> values) const;

 private:
  ir::Shape rows_;
  ir::IndexMap to_rows_;
};

}  // namespace tegula::passes
