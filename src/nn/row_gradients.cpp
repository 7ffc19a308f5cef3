// The gradients of the row norms. The sums across rows ride on the kernel that makes dx, so dy and
// x are read once.
#include "nn/quantizers.h"

namespace tegula::nn {
namespace {

struct Gradients {
  Tensor ds;
  Tensor dgamma;
  Tensor dbeta;
};

/// Of the row `s` and the parameters. Without `mean`, the norm is an RMS norm.
Gradients gradients(const Rows& rows, const Tensor& dy, const Tensor& s,
                    const std::optional<Operand>& mean, In rstd, Optional gamma,
                    bool unit_offset = false) {
  const Tensor deviation = mean ? s - rows.statistic("mean", *mean) : s;
  const Tensor scale = rows.statistic("rstd", rstd);
  std::optional<Tensor> weight = rows.parameter("gamma", gamma);
  if (weight && unit_offset) weight = *weight + 1;
  const Tensor h = deviation * scale;
  const Center center = mean ? Center::Mean : Center::None;
  return {normalized_gradient(affine(dy, weight), h, scale, rows.dims(), center),
          rows.total(dy * h), rows.total(dy)};
}

/// With the gradient that reached the sum directly.
Tensor with_residual(Call& call, const Tensor& ds, Optional dsum) {
  return dsum ? ds + call.like_data("dsum", *dsum) : ds;
}

}  // namespace

Results rms_norm_backward(In dy, In x, In rstd, In gamma, Optional dsum, bool unit_offset,
                          const std::optional<Static>& quant, const Outputs& outputs) {
  return Call::run(descriptors::rms_norm_backward, dy.where(), outputs, [&](Call& call) {
    const Tensor s = call.data("x", x);
    const Rows rows(call, gamma);
    const auto [ds, dgamma, dbeta] =
        gradients(rows, call.like_data("dy", dy), s, {}, rstd, *gamma.tensor(), unit_offset);
    const Tensor dx = with_residual(call, ds, dsum);
    return Fields{quant ? quantize_rows(rows, dx, "quant", *quant).codes : call.rounded(dx), dgamma,
                  dbeta};
  });
}

Results add_rms_norm_backward(Optional dy, In sum, In rstd, In gamma, Optional dsum, Optional dy32,
                              const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Tensor s = call.data("sum", sum);
    const Rows rows(call, gamma);
    std::optional<Tensor> both;
    if (dy) both = call.like_data("dy", *dy);
    if (dy32) {
      const Tensor unrounded = call.input("dy32", *dy32, call.shape(), {float32});
      both = both ? *both + unrounded : unrounded;
    }
    if (!both) refuse(ErrorKind::Type, "needs dy or dy32");
    const auto [ds, dgamma, dbeta] = gradients(rows, *both, s, {}, rstd, *gamma.tensor());
    return Fields{call.rounded(with_residual(call, ds, dsum)), dgamma, dbeta};
  };
  return Call::run(descriptors::add_rms_norm_backward, sum.where(), outputs, body);
}

Results layer_norm_backward(In dy, In x, In mean, In rstd, Optional gamma,
                            const OptionalSizes& shape, Optional x2, Optional bias, Optional dsum,
                            const Outputs& outputs) {
  return Call::run(descriptors::layer_norm_backward, dy.where(), outputs, [&](Call& call) {
    const Tensor first = call.data("x", x, x2);
    const Rows rows(call, shape, gamma);
    const Tensor s = x2 || bias ? wide(rows.residual_sum(first, x2, bias)) : first;
    const auto [ds, dgamma, dbeta] =
        gradients(rows, call.like_data("dy", dy), s, mean, rstd, gamma);
    return Fields{call.rounded(with_residual(call, ds, dsum)), dgamma, dbeta};
  });
}

Results add_layer_norm_backward(In dy, In sum, In mean, In rstd, In gamma, Optional dsum,
                                const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Tensor s = call.data("sum", sum);
    const Rows rows(call, gamma);
    const auto [ds, dgamma, dbeta] =
        gradients(rows, call.like_data("dy", dy), s, mean, rstd, *gamma.tensor());
    const Tensor dx = with_residual(call, ds, dsum);
    return Fields{call.rounded(dx), dgamma, dbeta, rows.total(dx)};
  };
  return Call::run(descriptors::add_layer_norm_backward, dy.where(), outputs, body);
}

Results deep_norm_backward(In dy, In x, In gx, In mean, In rstd, In gamma, const Scalar& alpha,
                           const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Tensor scaled = call.data("x", x) * alpha;
    const Tensor s = scaled + call.like_data("gx", gx);
    const Rows rows(call, gamma);
    const auto [ds, dgamma, dbeta] =
        gradients(rows, call.like_data("dy", dy), s, mean, rstd, *gamma.tensor());
    return Fields{call.rounded(ds * alpha), call.rounded(ds), dgamma, dbeta};
  };
  return Call::run(descriptors::deep_norm_backward, dy.where(), outputs, body);
}

}  // namespace tegula::nn
