// RMS, layer and deep norms, with a residual add before them and quantisers after.
#include "nn/quantizers.h"

namespace tegula::nn {
namespace {

/// A norm's unrounded result, and its statistics.
struct Normed {
  Tensor y32;
  std::optional<Tensor> mean;
  Tensor rstd;
};

Normed norm(const Rows& rows, const Tensor& s, Center center, Optional gamma, Optional beta,
            const Scalar& eps, bool unit_offset = false) {
  std::optional<Tensor> weight = rows.parameter("gamma", gamma);
  if (weight && unit_offset) weight = *weight + 1;
  const std::optional<Tensor> shift = rows.parameter("beta", beta);
  const auto [h, mean, rstd] = normalize(s, {rows.dims()}, center, epsilon(eps));
  return {affine(h, weight, shift), mean, rstd};
}

/// The start of every `add_` form.
struct Added {
  Added(Call& call, In x1, In x2, In gamma, Optional bias)
      : first(call.data("x1", x1, x2)),
        rows(call, gamma),
        sum(rows.residual_sum(first, require_tensor("x2", x2), bias)) {}

  Tensor first;
  Rows rows;
  Tensor sum;
};

Fields quantized(const Rows& rows, const Tensor& y32, Optional sum, const Quantizers& quant) {
  if (quant.empty() || quant.size() > 2) {
    refuse(ErrorKind::Value,
           "quant must be one quantiser or two, got " + std::to_string(quant.size()));
  }
  const bool is_dual = quant.size() == 2;
  const Quantized first = quantize_rows(rows, y32, is_dual ? "quant[0]" : "quant", quant[0]);
  const Quantized second = is_dual ? quantize_rows(rows, y32, "quant[1]", quant[1]) : Quantized();
  return {first.codes, second.codes, first.scale, second.scale, sum, rows.call().rounded(y32), y32};
}

}  // namespace

Results rms_norm(In x, In gamma, Optional beta, const Scalar& eps, bool unit_offset,
                 const Outputs& outputs) {
  return Call::run(descriptors::rms_norm, x.where(), outputs, [&](Call& call) {
    const Tensor s = call.data("x", x);
    const Rows rows(call, gamma);
    const Normed n = norm(rows, s, Center::None, *gamma.tensor(), beta, eps, unit_offset);
    return Fields{call.rounded(n.y32), n.rstd};
  });
}

Results add_rms_norm(In x1, In x2, In gamma, Optional beta, const Scalar& eps,
                     const Outputs& outputs) {
  return Call::run(descriptors::add_rms_norm, x1.where(), outputs, [&](Call& call) {
    const Added added(call, x1, x2, gamma, {});
    const Normed n = norm(added.rows, wide(added.sum), Center::None, *gamma.tensor(), beta, eps);
    return Fields{call.rounded(n.y32), added.sum, n.rstd, n.y32};
  });
}

Results layer_norm(In x, Optional gamma, Optional beta, const OptionalSizes& shape,
                   const Scalar& eps, const Outputs& outputs) {
  return Call::run(descriptors::layer_norm, x.where(), outputs, [&](Call& call) {
    const Tensor s = call.data("x", x);
    const Normed n = norm(Rows(call, shape, gamma, beta), s, Center::Mean, gamma, beta, eps);
    return Fields{call.rounded(n.y32), n.mean, n.rstd};
  });
}

Results add_layer_norm(In x1, In x2, In gamma, Optional beta, Optional bias, const Scalar& eps,
                       const Outputs& outputs) {
  return Call::run(descriptors::add_layer_norm, x1.where(), outputs, [&](Call& call) {
    const Added added(call, x1, x2, gamma, bias);
    const Normed n = norm(added.rows, wide(added.sum), Center::Mean, *gamma.tensor(), beta, eps);
    return Fields{call.rounded(n.y32), added.sum, n.mean, n.rstd};
  });
}

Results deep_norm(In x, In gx, In gamma, Optional beta, const Scalar& alpha, const Scalar& eps,
                  const Outputs& outputs) {
  return Call::run(descriptors::deep_norm, x.where(), outputs, [&](Call& call) {
    const Tensor scaled = call.data("x", x) * alpha;
    const Tensor s = scaled + call.like_data("gx", gx);
    const Rows rows(call, gamma);
    const Normed n = norm(rows, s, Center::Mean, *gamma.tensor(), beta, eps);
    return Fields{call.rounded(n.y32), n.mean, n.rstd};
  });
}

Results rms_norm_quant(In x, In gamma, Optional beta, const Quantizers& quant, const Scalar& eps,
                       const Outputs& outputs) {
  return Call::run(descriptors::rms_norm_quant, x.where(), outputs, [&](Call& call) {
    const Tensor s = call.data("x", x);
    const Rows rows(call, gamma);
    return quantized(rows, norm(rows, s, Center::None, *gamma.tensor(), beta, eps).y32, {}, quant);
  });
}

Results add_rms_norm_quant(In x1, In x2, In gamma, Optional beta, const Quantizers& quant,
                           const Scalar& eps, const Outputs& outputs) {
  return Call::run(descriptors::add_rms_norm_quant, x1.where(), outputs, [&](Call& call) {
    const Added added(call, x1, x2, gamma, {});
    const Normed n = norm(added.rows, wide(added.sum), Center::None, *gamma.tensor(), beta, eps);
    return quantized(added.rows, n.y32, added.sum, quant);
  });
}

Results add_layer_norm_quant(In x1, In x2, In gamma, Optional beta, Optional bias,
                             const Quantizers& quant, const Scalar& eps, const Outputs& outputs) {
  return Call::run(descriptors::add_layer_norm_quant, x1.where(), outputs, [&](Call& call) {
    const Added added(call, x1, x2, gamma, bias);
    const Normed n = norm(added.rows, wide(added.sum), Center::Mean, *gamma.tensor(), beta, eps);
    return quantized(added.rows, n.y32, added.sum, quant);
  });
}

}  // namespace tegula::nn
