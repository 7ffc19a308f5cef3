// Group and batch norms, whose parameters go by channel.
#include "nn/rows.h"

namespace tegula::nn {
namespace {

/// The data seen as [batch, groups, channels of a group, positions].
class Channels {
 public:
  Channels(Call& call, In x, int64_t groups = 1) : call_(call), data_(call.data("x", x)) {
    const Sizes& shape = call.shape();
    if (call.rank() < 2)
      refuse(ErrorKind::Value, "x must be [batch, channels, ...], got " + describe(*x.tensor()));
    const auto message = [&] {
      return "groups must be positive and divide the channels of " + call.describe_data() +
             ", got " + std::to_string(groups);
    };
    if (groups < 1) refuse(ErrorKind::Value, message());
    require(shape[1] % groups == 0, message);
    // A model has few channel counts, and splitting a run-time one would cost divisions.
    shape_ = {shape[0], groups, shape[1].as_int() / groups,
              product({shape.begin() + 2, shape.end()})};
  }

  Tensor x() const { return reshape(data_, shape_); }
  Tensor dy(In dy) const { return reshape(call_.like_data("dy", dy), shape_); }
  /// An argument with a value for each channel.
  Tensor parameter(const std::string& name, In x) const {
    return reshape(call_.parameter(name, x, {call_.shape()[1]}), {shape_[1], shape_[2], 1});
  }
  std::optional<Tensor> optional(const std::string& name, Optional x) const {
    return x ? std::optional(parameter(name, *x)) : std::nullopt;
  }
  /// An argument with a number for each group of each sample.
  Tensor statistic(const std::string& name, In x) const {
    const Tensor values = call_.parameter(name, x, {shape_[0], shape_[1]});
    return reshape(values, {shape_[0], shape_[1], 1, 1});
  }

  Scalar group_size() const { return shape_[2] * shape_[3]; }
  Scalar channel_size() const { return shape_[0] * shape_[3]; }

  Tensor data_output(const Tensor& x) const { return reshape(call_.rounded(x), call_.shape()); }
  Tensor channel_output(const Tensor& x) const { return reshape(x, {call_.shape()[1]}); }

 private:
  Call& call_;
  Tensor data_;
  Sizes shape_;
};

Tensor over_positions(const Tensor& x) { return sum(x, 3, true); }
Tensor over_batch(const Tensor& x) { return sum(x, 0); }
Tensor per_channel(const Tensor& x) { return over_batch(over_positions(x)); }

}  // namespace

Results group_norm(In x, int64_t groups, Optional gamma, Optional beta, const Scalar& eps,
                   const Outputs& outputs) {
  return Call::run(descriptors::group_norm, x.where(), outputs, [&](Call& call) {
    const Channels channels(call, x, groups);
    const std::optional<Tensor> weight = channels.optional("gamma", gamma);
    const std::optional<Tensor> shift = channels.optional("beta", beta);
    // Each channel first: on channels-last data, those sums run side by side.
    const auto [h, mean, rstd] = normalize(channels.x(), {{3}, {2}}, Center::Mean, epsilon(eps));
    return Fields{channels.data_output(affine(h, weight, shift)), squeeze(mean.value(), {2, 3}),
                  squeeze(rstd, {2, 3})};
  });
}

Results group_norm_backward(In dy, In x, In mean, In rstd, int64_t groups, Optional gamma,
                            const Outputs& outputs) {
  return Call::run(descriptors::group_norm_backward, dy.where(), outputs, [&](Call& call) {
    const Channels channels(call, x, groups);
    const Tensor upstream = channels.dy(dy);
    const Tensor deviation = channels.x() - channels.statistic("mean", mean);
    const Tensor scale = channels.statistic("rstd", rstd);
    const std::optional<Tensor> weight = channels.optional("gamma", gamma);
    const Tensor h = deviation * scale;
    // Gamma is constant along the positions, so these two sums serve the group's averages too.
    const Tensor along_h = over_positions(upstream * h);
    const Tensor along_one = over_positions(upstream);
    const auto average = [&](const Tensor& sums) {
      return sum(affine(sums, weight), 2, true) / channels.group_size();
    };
    const Tensor dx =
        scale * (affine(upstream, weight) - average(along_one) - h * average(along_h));
    return Fields{channels.data_output(dx), channels.channel_output(over_batch(along_h)),
                  channels.channel_output(over_batch(along_one))};
  });
}

Tensor batch_norm_elemt(In x, In mean, In invstd, Optional gamma, Optional beta,
                        const Outputs& outputs) {
  return Call::run_lone(descriptors::batch_norm_elemt, x.where(), outputs, [&](Call& call) {
    const Channels channels(call, x);
    const Tensor deviation = channels.x() - channels.parameter("mean", mean);
    const Tensor h = deviation * channels.parameter("invstd", invstd);
    const std::optional<Tensor> weight = channels.optional("gamma", gamma);
    return channels.data_output(affine(h, weight, channels.optional("beta", beta)));
  });
}

Results batch_norm_elemt_backward(In dy, In x, In mean, In invstd, Optional gamma,
                                  const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Channels channels(call, x);
    const Tensor upstream = channels.dy(dy);
    const Tensor deviation = channels.x() - channels.parameter("mean", mean);
    const Tensor scale = channels.parameter("invstd", invstd);
    const Tensor g = affine(upstream, channels.optional("gamma", gamma));
    const Tensor dx = g * scale;
    const auto total = [&](const Tensor& terms) {
      return channels.channel_output(per_channel(terms));
    };
    return Fields{channels.data_output(dx), total(-dx), total(g * deviation),
                  total(upstream * (deviation * scale)), total(upstream)};
  };
  return Call::run(descriptors::batch_norm_elemt_backward, dy.where(), outputs, body);
}

Results batch_norm_backward(In dy, In x, Optional gamma, Optional running_mean,
                            Optional running_var, Optional save_mean, Optional save_invstd,
                            bool training, const Scalar& eps, const Outputs& outputs) {
  return Call::run(descriptors::batch_norm_backward, dy.where(), outputs, [&](Call& call) {
    const Channels channels(call, x);
    const Tensor upstream = channels.dy(dy);
    const std::optional<Tensor> weight = channels.optional("gamma", gamma);
    const std::optional<Tensor> old_mean = channels.optional("running_mean", running_mean);
    const Tensor old_var = channels.optional("running_var", running_var).value_or(ones({}));
    const std::optional<Tensor> new_mean = channels.optional("save_mean", save_mean);
    const Tensor new_rstd = channels.optional("save_invstd", save_invstd).value_or(ones({}));
    const Tensor old_rstd = rsqrt(old_var + epsilon(eps));

    const Tensor& rstd = training ? new_rstd : old_rstd;
    const std::optional<Tensor>& mean = training ? new_mean : old_mean;
    const Tensor h = (mean ? channels.x() - *mean : channels.x()) * rstd;
    const Tensor dgamma = per_channel(upstream * h);
    const Tensor dbeta = per_channel(upstream);
    const auto average = [&](const Tensor& total) {
      return affine(total, weight) / channels.channel_size();
    };
    const Tensor g = affine(upstream, weight);
    const Tensor dx = rstd * (training ? g - average(dbeta) - h * average(dgamma) : g);
    return Fields{channels.data_output(dx), channels.channel_output(dgamma),
                  channels.channel_output(dbeta)};
  });
}

}  // namespace tegula::nn
