// The rules of ops whose compositions would differentiate badly. Ties and edges are PyTorch's.
// Each gives the result `y` of such an op with its rule, and floats are of a compute dtype.
#pragma once

#include "ops/reduction.h"

namespace tegula::ops {

/// -1, 0 or 1, and 0 for NaN.
Formula sign_of(const Formula& x);
/// Zeros that still count as coming from the cotangent `g`.
Formula flat_gradient(const Formula& g);

/// Of a function that only jumps.
Formula as_steps(const Formula& y, Operands x);
Formula as_sigmoid(const Formula& y, const Formula& x);

// These work along `dims` of `x`.

Formula as_softmax(const Formula& y, const Formula& x, const std::vector<int64_t>& dims,
                   bool logarithm);
Formula as_logsumexp(const Formula& y, const Formula& x, const std::vector<int64_t>& dims);
/// Equal extremes share the cotangent.
Formula extreme_gradient(const Formula& g, const Formula& y, const Formula& x,
                         const std::vector<int64_t>& dims);
Formula as_extreme(const Formula& y, const Formula& x, const std::vector<int64_t>& dims);

/// The element of each row at `index - offset`. It may be of any dtype.
Formula as_picked(const Formula& y, const Reduction& rows, const Formula& index,
                  const Expr& offset);
/// Along the last dim: the first largest of the `taps` that are real, or the last NaN.
Value as_first_maximum(Value y, Value taps, Value is_real);

}  // namespace tegula::ops
