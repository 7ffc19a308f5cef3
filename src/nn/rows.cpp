#include "nn/rows.h"

namespace tegula::nn {

Normalized normalize(const Tensor& s, const std::vector<std::vector<int64_t>>& stages,
                     Center center, const Scalar& eps) {
  Scalar count = 1;
  for (const std::vector<int64_t>& dims : stages) {
    for (const int64_t dim : dims) count = count * s.valid_shape()[dim];
  }
  const auto total = [&](Tensor terms) {
    for (const std::vector<int64_t>& dims : stages) terms = sum(terms, dims, true);
    return terms;
  };
  // The mean of an empty row is 0.
  const std::optional<Tensor> middle =
      center == Center::Mean ? std::optional(total(s) / (count + (count == 0))) : std::nullopt;
  // Two passes: the mean of squares less the squared mean would cancel.
  const Tensor deviation = middle ? s - *middle : s;
  const Tensor rstd = rsqrt(total(deviation * deviation) / count + eps);
  return {deviation * rstd, middle, rstd};
}

Tensor normalized_gradient(const Tensor& g, const Tensor& h, const Tensor& rstd,
                           const std::vector<int64_t>& dims, Center center) {
  const Tensor centered = center == Center::Mean ? g - mean(g, dims, true) : g;
  return rstd * (centered - h * mean(g * h, dims, true));
}

Tensor affine(Tensor h, Optional gamma, Optional beta) {
  if (gamma) h = h * *gamma;
  return beta ? h + *beta : h;
}

Rows::Rows(Call& call, In gamma) : Rows(call, {}, require_tensor("gamma", gamma)) {}

Rows::Rows(Call& call, const OptionalSizes& shape, Optional gamma, Optional beta) : call_(call) {
  if (shape) {
    take_shape("shape", *shape);
  } else if (gamma || beta) {
    take_shape(gamma ? "gamma's shape" : "beta's shape", (gamma ? *gamma : *beta).shape());
  } else {
    shape_ = {call.shape().back()};
  }
}

void Rows::take_shape(const std::string& name, const Sizes& shape) {
  const auto message = [&] {
    return name + " " + describe_shape(shape) + " must be that of the last one or more dims of " +
           call_.describe_data();
  };
  if (shape.empty() || std::ssize(shape) > call_.rank()) refuse(ErrorKind::Value, message());
  for (const Scalar& size : shape) {
    if (size.is_float()) refuse(ErrorKind::Type, name + " must hold integers, got a float");
  }
  shape_.assign(call_.shape().end() - std::ssize(shape), call_.shape().end());
  require_equal(shape_, shape, message);
}

std::vector<int64_t> Rows::dims() const {
  return dims_from(call_.rank() - std::ssize(shape_), call_.rank());
}

std::optional<Tensor> Rows::parameter(const std::string& name, Optional x) const {
  return x ? std::optional(call_.parameter(name, *x, shape_)) : std::nullopt;
}

Tensor Rows::statistic(const std::string& name, In x) const {
  Sizes shape = call_.shape();
  for (const int64_t dim : dims()) shape[dim] = 1;
  return call_.parameter(name, x, shape);
}

Tensor Rows::residual_sum(Tensor x1, Optional x2, Optional bias) const {
  if (x2) {
    const DType dtype = call_.dtype();
    const DTypes dtypes = dtype == float32 ? DTypes{float32, float16, bfloat16} : DTypes{dtype};
    x1 = x1 + call_.input("x2", *x2, call_.shape(), dtypes);
  }
  if (bias) {
    const Sizes& shape = bias->ndim() == call_.rank() ? call_.shape() : shape_;
    x1 = x1 + call_.input("bias", *bias, shape, {call_.dtype()});
  }
  return call_.rounded(x1);
}

Tensor Rows::total(const Tensor& x) const {
  const int64_t leading = dims().front();
  return leading == 0 ? x : sum(x, dims_from(0, leading));
}

}  // namespace tegula::nn
