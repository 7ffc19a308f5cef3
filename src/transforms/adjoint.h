// The cotangent of a value or a buffer, as the reverse pass collects it.
#pragma once

#include "ops/common.h"
#include "ops/marks.h"

namespace tegula::transforms {

using ir::Value;
using ops::Values;

/// Where a Reindex, a Load or a write reaches.
struct Reach {
  explicit Reach(const ir::Node& access);

  ir::IndexMap map;
  Values indices;
};

/// It stays a value, which fuses with its neighbours, until that would cost more than the pieces
/// that it is made of. Its sums are repeatable.
class Adjoint {
 public:
  /// `dtype` is that of what it belongs to, and `first_id` that of the backward's first node.
  Adjoint(const ir::Shape& shape, DType dtype, int first_id);

  void add(Value g);
  /// Adds each element of `g` where `reach` takes it.
  void add_at(Value g, Reach reach);
  /// With zeros where an index is -1.
  Value at(const Reach& reach);
  void clear_at(const Reach& reach);
  /// Writes `g`, whose elements are equal where they share a place.
  void set_at(const Reach& reach, Value g);
  Value whole();

 private:
  Value zeros(const ir::Shape& shape) const;
  /// Moves all of it to memory.
  const TensorState& in_memory();
  Value gathered(Value g, const Reach& reach, const ir::IndexMap& inverse) const;
  void scatter(Value g, const Reach& reach);

  ir::Shape shape_;
  DType dtype_;
  int first_id_;
  /// It is the sum of these two.
  Value value_ = nullptr;
  std::optional<TensorState> memory_;
  int pieces_ = 0;
};

}  // namespace tegula::transforms
