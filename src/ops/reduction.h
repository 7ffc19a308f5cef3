#pragma once

#include "ops/elementwise.h"

namespace tegula::ops {

/// A tensor seen as rows to reduce: its kept dims, then one dim that runs over the reduced ones in
/// row-major order. Compositions compute in the tensor's own shape and reduce through this, so
/// that what they share with their neighbours stays one value.
class Reduction {
 public:
  Reduction(const Operand& x, const Dims& dims, bool empty_is_all = true);

  DType dtype() const { return tensor_.dtype; }
  /// The tensor's elements in the compute dtype of `dtype`, after rounding to `dtype`.
  Formula input(DType dtype) const;
  /// The tensor's elements as they are, with each row along the last dim.
  Value elements_by_row() const { return builder().reindex(elements_, rows_); }
  /// Each element's position within its row.
  Formula positions() const;
  /// The number of valid elements in a row.
  Expr length() const { return rows_.domain.back(); }
  void require_not_empty() const;
  bool has_several_dims() const;
  std::vector<int64_t> dims() const;

  /// From the tensor's shape to one value per row, and back.
  Formula reduce(Primitive primitive, const Formula& elements) const;
  Formula repeat(const Formula& per_row) const;

  Tensor result(const Formula& per_row, bool keepdim, bool expand) const;
  /// A result of the tensor's own shape.
  Tensor elementwise_result(const Formula& elements) const;

 private:
  /// From `domain`, which has the tensor's rank, to the kept dims.
  IndexMap to_kept(const Shape& domain) const;

  TensorState tensor_;
  Value elements_;
  std::vector<bool> reduced_;
  IndexMap rows_;
};

}  // namespace tegula::ops
