#include <cmath>

#include "nn/call.h"

namespace tegula::nn {
namespace {

double order_of(const Scalar& ord) {
  const double p = ord.as_double();
  if (std::isnan(p)) refuse(ErrorKind::Value, "ord must not be NaN");
  return p;
}

/// The p-norm of float32 `x`.
Tensor norm(const Tensor& x, double p, const Dims& dim, bool keepdim) {
  if (p < 0 || std::isinf(p)) {
    for (const int64_t axis : dim.list.empty() ? dims_from(0, x.ndim()) : dim.list) {
      require(x.size(axis_of(axis, x.ndim())) > 0, [&] {
        return "a negative or infinite ord has no value for an empty dim, got x " +
               describe_shape(x.shape());
      });
    }
  }
  if (std::isinf(p)) return p > 0 ? amax(abs(x), dim, keepdim) : amin(abs(x), dim, keepdim);
  if (p == 0) return wide(sum(x != 0, dim, keepdim));
  if (p == 1) return sum(abs(x), dim, keepdim);
  if (p == 2) return sqrt(sum(x * x, dim, keepdim));
  return pow(sum(pow(abs(x), p), dim, keepdim), 1 / p);
}

/// The derivative of the norm `y` by each element of `x`, where neither is 0.
Tensor slope(const Tensor& x, const Tensor& y, double p, const Dims& dim) {
  if (p == 1) return sign(x);
  if (p == 2) return x / y;
  if (!std::isinf(p)) return sign(x) * pow(abs(x) / y, p - 1);
  const Tensor is_extreme = wide(abs(x) == y);
  return sign(x) * is_extreme / sum(is_extreme, dim, true);
}

}  // namespace

Tensor vector_norm(In x, const Scalar& ord, const Dims& dim, bool keepdim, OptionalDType dtype,
                   const Outputs& outputs) {
  return Call::run_lone(descriptors::vector_norm, x.where(), outputs, [&](Call& call) {
    const Tensor elements = call.data("x", x);
    const DType result = dtype.value_or(call.dtype());
    if (result != call.dtype() && result != float32)
      refuse(ErrorKind::Type, "dtype must be that of x, or float32, got " + to_string(result));
    return cast(norm(elements, order_of(ord), dim, keepdim), result);
  });
}

Tensor vector_norm_backward(In dy, In x, const Scalar& ord, const Dims& dim, bool keepdim,
                            const Outputs& outputs) {
  return Call::run_lone(descriptors::vector_norm_backward, dy.where(), outputs, [&](Call& call) {
    const Tensor elements = call.data("x", x);
    const double p = order_of(ord);
    const Tensor y = norm(elements, p, dim, true);
    const Tensor upstream =
        reshape(call.parameter("dy", dy, sum(elements, dim, keepdim).shape()), y.shape());
    if (p == 0) return zeros_like(x);
    const Tensor is_flat = (elements == 0) | (y == 0);
    return call.rounded(where(is_flat, 0.0, upstream * slope(elements, y, p, dim)));
  });
}

}  // namespace tegula::nn
