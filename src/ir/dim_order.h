// How the dims of a dense array lie in memory.
#pragma once

#include <span>
#include <vector>

#include "ir/index_map.h"

namespace tegula::ir {

/// Each dim once, from the outermost in memory to the innermost: {0, 2, 3, 1} is channels-last.
/// Empty stands for row-major.
using DimOrder = std::vector<int>;

inline int dim_at(std::span<const int> order, int place) {
  return order.empty() ? place : order[place];
}

/// Empty if the order is row-major.
DimOrder canonical_order(DimOrder order);

std::vector<Expr> dense_strides(const Shape& shape, std::span<const int> order);
/// Fills one stride for each dim. As in PyTorch, a size of 0 counts as 1.
void fill_dense_strides(std::span<const int64_t> shape, std::span<const int> order,
                        int64_t* strides);

}  // namespace tegula::ir
