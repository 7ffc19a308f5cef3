// The ways to write a convolution in primitives. The order of a sum depends on the channels and the
// window alone.
#pragma once

#include "ops/windows.h"

namespace tegula::ops {

/// Fewer channels than this fill neither a vector of results nor a run of a window.
constexpr int64_t kFewestChannelsLast = 16;

/// `x` in memory, with the elements along `dim` side by side.
TensorState stored_along(const TensorState& x, int dim);

struct Convolution {
  /// [N, groups * inputs, spatial...] and [groups * outputs, inputs, window...], in dtypes that the
  /// targets multiply. Only those channels count.
  TensorState x, weight;
  std::vector<Slide> slides;
  int64_t groups;
  Expr inputs, outputs;
  DType sum_dtype;
};

/// The sums, [N, groups * outputs, places...].
Tensor sums_of(const Convolution& convolution);

/// The fastest form may lie otherwise than the images. Where dim orders are kept, this is `result`
/// with its channels last just if theirs are.
Tensor laid_like(const Tensor& result, const TensorState& images);

}  // namespace tegula::ops
