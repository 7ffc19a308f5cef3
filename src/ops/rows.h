#pragma once

#include "ops/indexed.h"

namespace tegula::ops {

/// A tensor with one dim moved to the end. A 0-d one is a row of one element.
class Rows {
 public:
  Rows(In x, int64_t dim) : tensor_(traced(x)), dim_(normalize_dim(dim, tensor_.rank())) {
    const Value all = read(tensor_);
    elements_ = tensor_.rank() == 0 ? reshaped(all, {1}) : moved(all, dim_, tensor_.rank() - 1);
  }

  Value elements() const { return elements_; }
  Expr size() const { return tensor_.rank() == 0 ? 1 : trace().resolve(tensor_.shape[dim_]); }
  Expr length() const { return elements_->shape.back(); }

  bool is_in_memory() const { return tensor_.rank() > 0 && tensor_.storage->buffer >= 0; }

  /// The elements at `positions` along each row. Unless they are in memory, all are stored first.
  Value at(Value positions) const {
    if (!is_in_memory()) return take_along_rows(elements_, positions);
    const int last = tensor_.rank() - 1;
    const Value index = moved(positions, last, dim_);
    return moved(Selection::along(tensor_, dim_, index->shape, index).read(), dim_, last);
  }

  /// Moves the dim back, where it now has `size`.
  Tensor result(Value rows, const Expr& size) const {
    if (tensor_.rank() == 0) return make_tensor(builder().reindex(rows, {{}, {0}}), {});
    Shape shape = tensor_.shape;
    shape[dim_] = size;
    return make_tensor(moved(rows, tensor_.rank() - 1, dim_), shape);
  }

 private:
  TensorState tensor_;
  int dim_;
  Value elements_;
};

}  // namespace tegula::ops
