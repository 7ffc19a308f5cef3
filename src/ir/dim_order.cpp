#include "ir/dim_order.h"

#include <algorithm>

namespace tegula::ir {

DimOrder canonical_order(DimOrder order) {
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

std::vector<Expr> dense_strides(const Shape& shape, std::span<const int> order) {
  std::vector<Expr> strides(shape.size());
  Expr dense = 1;
  for (int place = static_cast<int>(shape.size()) - 1; place >= 0; --place) {
    const int dim = dim_at(order, place);
    strides[dim] = dense;
    dense = dense * shape[dim];
  }
  return strides;
}

void fill_dense_strides(std::span<const int64_t> shape, std::span<const int> order,
                        int64_t* strides) {
  // Unsigned, since nothing limits the product of an empty array's other sizes.
  uint64_t dense = 1;
  for (int place = static_cast<int>(shape.size()) - 1; place >= 0; --place) {
    const int dim = dim_at(order, place);
    strides[dim] = static_cast<int64_t>(dense);
    dense *= std::max<int64_t>(shape[dim], 1);
  }
}

}  // namespace tegula::ir
