// What matmul and conv share.
#pragma once

#include "ops/elementwise.h"

namespace tegula::ops {

/// The dtype that products of `a` and `b` are summed in. Rejects a pair that has none.
DType accumulator_of(DType a, DType b);

/// Takes `sums` through `requantize`, by default to the dtype that `operand` calls for.
Tensor finish_product(const Tensor& sums, DType operand, OptionalDType out_dtype,
                      const Epilogue& epilogue);

}  // namespace tegula::ops
