// Broadcasting and promotion: the rules that all elementwise ops share.
#pragma once

#include "ops/common.h"
#include "ops/marks.h"

namespace tegula::ops {

/// The shape of an elementwise result, and how much of it is valid.
struct Box {
  Shape shape;
  Shape valid;
};

Box broadcast(const std::vector<Operand>& operands);
Box broadcast_boxes(const std::vector<Box>& boxes);
/// The tensor read through `map`, for an op whose result is `box`, and which may leave some out.
Value narrowed(const TensorState& tensor, const IndexMap& map, const Box& box);
/// The tensor's elements over `box.valid`. It must broadcast to `box.shape`.
Value spread(const TensorState& tensor, const Box& box);
/// As above, converted to `dtype`. A scalar must fit it.
Value spread(const Operand& operand, const Box& box, DType dtype);

/// PyTorch's rule: tensors with dims outrank 0-d tensors, which outrank scalars, unless the
/// weaker side is of a higher kind (bool, integer, float).
DType promote(const std::vector<Operand>& operands);
DType promote_dtypes(DType a, DType b);

/// Which promoted dtypes an op takes, and what it does with them.
enum class Takes {
  Anything,
  Numbers,  ///< not bool
  Floats,
  AsFloats,  ///< anything; integers and bool become f32
  Integers,
  Bits,  ///< integers and bool, which stays bool
};

/// The dtype of the result, after checking that the op takes `promoted`.
DType accepted_dtype(DType promoted, Takes takes);

using Operands = const std::vector<Formula>&;

/// Records an elementwise op. `compute` gets the broadcast operands in the compute dtype; what it
/// gives is rounded to the promoted dtype, unless it is a bool.
Tensor elementwise(std::string_view op, const std::vector<Operand>& operands, Takes takes,
                   const std::function<Formula(Operands)>& compute);

/// An op that is one primitive.
Tensor elementwise(std::string_view op, const std::vector<Operand>& operands, Takes takes,
                   Primitive primitive);

}  // namespace tegula::ops
