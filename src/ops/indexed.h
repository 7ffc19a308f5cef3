// What the ops that read or write at computed indices are built from.
#pragma once

#include "ops/elementwise.h"

namespace tegula::ops {

/// Index tensors, broadcast together and with their mask. Each index that they give is in range, or
/// -1 where nothing may be accessed.
class Indices {
 public:
  Indices(const std::vector<Operand>& tensors, const std::optional<Operand>& mask);

  const Box& box() const { return box_; }
  /// Tensor k as it was given, in int64.
  Formula given(size_t k) const { return formula(given_[k]); }
  /// Narrows the mask.
  void keep_only(const Formula& condition);
  /// Takes only the leading box `valid`.
  void shrink(const Shape& valid);

  /// Raises unless each wanted element of `index` is in [0, size), or with `wraps` in [-size,
  /// size). `place` ends the message: "dim 1".
  Formula checked(const Formula& index, const Expr& size, const std::string& place,
                  bool wraps = false) const;

 private:
  Box box_;
  std::vector<Value> given_;
  Value wanted_ = nullptr;
};

/// Elements of a tensor: `map` takes each point of its domain to the tensor's dims, by way of the
/// indexed axes, whose values are `indices`.
struct Selection {
  TensorState tensor;
  Shape shape;
  IndexMap map;
  std::vector<Value> indices;

  /// The dims from `first` on, one for each of `indices`, give way to the dims of those.
  static Selection replacing(const TensorState& tensor, int first, const Box& box,
                             const std::vector<Value>& indices);
  /// As `gather` picks them: `index` has the tensor's rank.
  static Selection along(const TensorState& tensor, int dim, const Shape& shape, Value index);

  /// Takes only the leading box `valid`.
  void shrink(const Shape& valid);
  /// Where an index is -1, the element is `fill`, or without one unspecified.
  Value read(const std::optional<Scalar>& fill = {}) const;
  /// Without `join`, elements that share a place must be equal. `is_unique` is a promise that
  /// there are none, which the calculator checks.
  void write(Value values, std::optional<Primitive> join = {}, bool is_unique = false) const;
  /// Of the elements that share a place, writes the last, which `is_last` marks.
  void write_last(Value values, Value is_last) const;
};

/// How much is valid of a dim of `size` that must fit one of `outer_size`, and runs along it.
Expr extent_within(const Expr& size, const Expr& valid, const Expr& outer_size,
                   const Expr& outer_valid, const std::function<std::string()>& message);

/// Each element's coordinate along the last dim.
Formula positions_along_rows(const Shape& shape);
/// `source` at `positions` along its last dim.
Value take_along_rows(Value source, Value positions);

/// For each of `targets`, which are below `size`, the position of its last equal along their last
/// dim. Unspecified for a target of -1.
Formula last_of_its_kind(const Formula& targets, const Expr& size);

/// `value` with dim `from` moved to `to`.
Value moved(Value value, int from, int to);
Value reshaped(Value value, const Shape& shape);
/// `x // divisor` for an int64 `x` that is at least 0.
Formula quotient(const Formula& x, int64_t divisor);

}  // namespace tegula::ops
