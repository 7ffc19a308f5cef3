// Softmax, plain and with the masks of a windowed attention.
#include "nn/call.h"

namespace tegula::nn {
namespace {

Tensor softmax_gradient(const Tensor& dy, const Tensor& y, int64_t dim) {
  return y * (dy - sum(dy * y, dim, true));
}

/// The terms that are added to scores of [batch, windows, heads, rows, columns], whose first two
/// dims may be one.
class Windows {
 public:
  Windows(Call& call, In bias, Optional mask) : call_(call) {
    const Sizes& shape = call.shape();
    if (call.rank() != 4 && call.rank() != 5)
      refuse(ErrorKind::Value, call.describe_data() + " must have 4 or 5 dims");
    head_shape_.assign(shape.end() - 3, shape.end());
    Sizes bias_shape = head_shape_;
    const int bias_rank = require_tensor("bias", bias).ndim();
    bias_shape.insert(bias_shape.begin(), std::max(bias_rank - 3, 0), 1);
    bias_ = reshape(call.input("bias", bias, bias_shape, {call.dtype()}), head_shape_);
    if (mask) take_mask(*mask);
  }

  Tensor added_to(const Tensor& scores) const {
    return (mask_ ? scores + *mask_ : scores) + bias_.value();
  }

  Tensor bias_gradient(const Tensor& dz) const { return sum(dz, dims_from(0, call_.rank() - 3)); }
  Tensor mask_gradient(const Tensor& dz) const {
    return sum(reshape(dz, with_windows(head_shape_[0])), {0, 2});
  }

 private:
  Sizes with_windows(const Scalar& heads) const {
    return {batch_, windows_, heads, head_shape_[1], head_shape_[2]};
  }

  void take_mask(const Tensor& mask) {
    const int rank = mask.ndim();
    if (rank < 3 || rank > 5)
      refuse(ErrorKind::Value, "mask must have 3, 4 or 5 dims, got " + describe(mask));
    const Scalar& leading = call_.shape()[0];
    const bool is_merged = call_.rank() == 4;
    windows_ = is_merged ? mask.size(rank == 5 ? 1 : 0) : call_.shape()[1];
    batch_ = is_merged ? floor_divide(leading, windows_ + (windows_ == 0)) : leading;

    Sizes shape = {windows_, head_shape_[1], head_shape_[2]};
    if (rank > 3) shape.insert(shape.begin() + 1, 1);
    if (rank > 4) shape.insert(shape.begin(), 1);
    mask_ = reshape(call_.input("mask", mask, shape, {call_.dtype()}),
                    {windows_, 1, head_shape_[1], head_shape_[2]});
    if (!is_merged) return;
    require(batch_ * windows_ == leading, [&] {
      return "the windows of mask " + describe_shape(mask.shape()) +
             " must divide the first dim of " + call_.describe_data();
    });
    mask_ = reshape(expand(*mask_, with_windows(1)), {leading, 1, head_shape_[1], head_shape_[2]});
  }

  Call& call_;
  Sizes head_shape_;
  Scalar batch_ = 1;
  Scalar windows_ = 1;
  std::optional<Tensor> bias_;
  std::optional<Tensor> mask_;
};

}  // namespace

Tensor softmax(In x, int64_t dim, const Outputs& outputs) {
  return Call::run_lone(descriptors::softmax, x.where(), outputs, [&](Call& call) {
    const Tensor scores = call.data("x", x);
    return call.rounded(tegula::softmax(scores, dim));
  });
}

Tensor softmax_backward(In dy, In y, int64_t dim, const Outputs& outputs) {
  return Call::run_lone(descriptors::softmax_backward, dy.where(), outputs, [&](Call& call) {
    const Tensor weights = call.data("y", y);
    return call.rounded(softmax_gradient(call.like_data("dy", dy), weights, dim));
  });
}

Tensor masked_softmax_with_rel_pos_bias(In x, In bias, Optional mask, const Scalar& scale,
                                        const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Tensor scores = call.data("x", x) * scale;
    return call.rounded(tegula::softmax(Windows(call, bias, mask).added_to(scores), -1));
  };
  return Call::run_lone(descriptors::masked_softmax_with_rel_pos_bias, x.where(), outputs, body);
}

Results masked_softmax_with_rel_pos_bias_backward(In dy, In y, In bias, Optional mask,
                                                  const Scalar& scale, const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Tensor weights = call.data("y", y);
    const Tensor dz = softmax_gradient(call.like_data("dy", dy), weights, -1);
    const Windows windows(call, bias, mask);
    std::optional<Tensor> dmask;
    if (mask) dmask = reshape(windows.mask_gradient(dz), mask->shape());
    return Fields{call.rounded(dz * scale),
                  reshape(windows.bias_gradient(dz), bias.tensor()->shape()), dmask};
  };
  return Call::run(descriptors::masked_softmax_with_rel_pos_bias_backward, dy.where(), outputs,
                   body);
}

}  // namespace tegula::nn
