// What matmul and conv share.
#pragma once

#include "ops/elementwise.h"

namespace tegula::ops {

/// The dtype that products of `a` and `b` are summed in. Rejects a pair that has none.
DType accumulator_of(DType a, DType b);

/// `x` in a dtype that the targets multiply: bf16 for the narrow floats, and bytes for 4-bit
/// integers. Both are exact.
TensorState widened_operand(const TensorState& x);

/// Rejects an `operand` that would enlarge `target` if the two were broadcast together.
void require_broadcasts_to(In operand, std::string_view name, In target);

/// Takes `sums` through `requantize`, by default to the dtype that `operand` calls for.
Tensor finish_product(const Tensor& sums, DType operand, OptionalDType out_dtype,
                      const Epilogue& epilogue);

}  // namespace tegula::ops
