// The last layer of a language model with its loss. The logits exist for one run of classes at a
// time, and the backward computes them again.
#include "nn/call.h"
#include "tegula/gradients.h"

namespace tegula::nn {
namespace {

/// Enough classes for their products to outweigh a pass over the running sums of dx.
constexpr int64_t kRunClasses = 1024;

class Logits {
 public:
  Logits(Call& call, In x, In weight, In target, Optional bias, int64_t ignore_index)
      : x_(call.unwidened("x", x, {float32, float16, bfloat16, float64})),
        weight_(call.unwidened("weight", weight, {x_.dtype()})),
        rows_(x_),
        classes_(x_),
        counts_(x_) {
    if (x_.ndim() == 0) refuse(ErrorKind::Value, "x must have at least 1 dim, got " + describe(x_));
    if (weight_.ndim() != 2)
      refuse(ErrorKind::Value, "weight must be [classes, features], got " + describe(weight_));
    require_shape("weight", weight_, {weight_.size(0), x_.size(-1)});
    if (bias) bias_ = call.unwidened("bias", *bias, {weight_.size(0)}, {x_.dtype(), float32});
    const Tensor given = flatten(call.unwidened("target", target, samples(), {int64, int32}));
    rows_ = reshape(x_, {given.size(0), x_.size(-1)});
    counts_ = cast(given, int64) != ignore_index;
    // Looking a class up checks it.
    classes_ = index_select(arange(weight_.size(0)), 0, given, {.mask = counts_, .fill = -1});
  }

  /// The shape of the targets.
  Sizes samples() const {
    const Sizes shape = x_.shape();
    return {shape.begin(), shape.end() - 1};
  }
  const Tensor& x() const { return x_; }
  const Tensor& weight() const { return weight_; }
  const Tensor& rows() const { return rows_; }
  /// By row, whether its target is not ignored.
  const Tensor& counts() const { return counts_; }
  DType wide() const { return wide_for(x_.dtype()); }

  struct Run {
    Slice classes;
    Tensor weight;
    Tensor logits;
    Tensor is_target;
  };
  void for_each_run(const std::function<void(const Run&)>& body) const {
    loop(0, weight_.size(0), kRunClasses, [&](const Scalar& first) {
      const Slice classes{first, first + kRunClasses};
      const Tensor part = weight_[{classes}];
      const Tensor product = matmul(rows_, part, {.out_dtype = wide(), .trans_b = true});
      body({classes, part, bias_ ? product + cast((*bias_)[{classes}], wide()) : product,
            arange(part.size(0), {}, 1, int32) == unsqueeze(cast(classes_ - first, int32), 1)});
    });
  }

 private:
  Tensor x_;
  Tensor weight_;
  std::optional<Tensor> bias_;
  Tensor rows_;
  Tensor classes_;
  Tensor counts_;
};

Tensors loss_and_lse(const Logits& logits, Reduction reduction) {
  const Sizes column = {logits.rows().size(0), 1};
  const Tensor top = full(column, lowest_of(logits.wide()), logits.wide());
  const Tensor total = zeros(column, logits.wide()), chosen = zeros(column, logits.wide());
  logits.for_each_run([&](const Logits::Run& run) {
    const Tensor new_top = maximum(top, amax(run.logits, 1, true));
    copy_(total, total * exp(top - new_top) + sum(exp(run.logits - new_top), 1, true));
    copy_(top, new_top);
    chosen += sum(where(run.is_target, run.logits, 0.0), 1, true);
  });
  const Tensor losses = where(logits.counts(), flatten((top - chosen) + log(total)), 0.0);
  const Tensor loss = reduction == Reduction::None  ? reshape(losses, logits.samples())
                      : reduction == Reduction::Sum ? sum(losses)
                                                    : sum(losses) / sum(logits.counts());
  return {cast(loss, logits.x().dtype()), reshape(top + log(total), logits.samples())};
}

struct Cotangents {
  Tensor loss;
  std::optional<Tensor> lse;
};
struct Wanted {
  bool dx, dweight, dbias;
};

Fields gradients_of(const Logits& logits, Reduction reduction, const Cotangents& given,
                    const Tensor& lse, const Wanted& wanted) {
  const DType dtype = logits.x().dtype(), wide = logits.wide();
  Tensor upstream = flatten(cast(given.loss, wide));
  if (reduction == Reduction::Mean) upstream = upstream / sum(logits.counts());
  const Tensor shares = unsqueeze(where(logits.counts(), upstream, 0.0), 1);
  const Tensor shift = unsqueeze(flatten(lse), 1);

  const Tensor dx = zeros(logits.rows().shape(), wide);
  const Tensor dweight = empty(logits.weight().shape(), dtype);
  const Tensor dbias = empty({logits.weight().size(0)}, wide);
  logits.for_each_run([&](const Logits::Run& run) {
    const Tensor p = exp(run.logits - shift);
    const Tensor of_loss = where(run.is_target, p - 1, p) * shares;
    const Tensor dlogits = given.lse ? of_loss + p * unsqueeze(flatten(*given.lse), 1) : of_loss;
    const Tensor rounded = cast(dlogits, dtype);
    if (wanted.dx) copy_(dx, matmul(rounded, run.weight, {.out_dtype = wide, .acc = dx}));
    if (wanted.dweight) dweight[{run.classes}] = matmul(rounded, logits.rows(), {.trans_a = true});
    if (wanted.dbias) dbias[{run.classes}] = sum(dlogits, 0);
  });
  const auto only_if = [](bool is_wanted, const Tensor& gradient) {
    return is_wanted ? std::optional(gradient) : std::nullopt;
  };
  return {reshape(cast(dx, dtype), logits.x().shape()), only_if(wanted.dweight, dweight),
          only_if(wanted.dbias, dbias)};
}

std::optional<Tensor> bias_among(const Tensors& inputs) {
  return inputs.size() > 3 ? std::optional(inputs[3]) : std::nullopt;
}

}  // namespace

Results linear_cross_entropy(In x, In weight, In target, Optional bias, int64_t ignore_index,
                             Reduction reduction, const Outputs& outputs) {
  return Call::run(descriptors::linear_cross_entropy, x.where(), outputs, [&](Call& call) {
    const auto forward = [&](const Tensors& in) {
      return loss_and_lse(Logits(call, in[0], in[1], in[2], bias_among(in), ignore_index),
                          reduction);
    };
    const auto backward = [=](const Backward& given) {
      const Tensors& in = given.inputs;
      const auto pull = [&](Call& inner) {
        return gradients_of(
            Logits(inner, in[0], in[1], in[2], bias_among(in), ignore_index), reduction,
            {given.cotangents[0].value_or(zeros_like(given.results[0])), given.cotangents[1]},
            given.results[1], {given.wanted[0], given.wanted[1], in.size() > 3 && given.wanted[3]});
      };
      const Results computed =
          Call::run(descriptors::linear_cross_entropy_backward, In(in[0]).where(), {}, pull);
      Gradients gradients(in.size());
      if (given.wanted[0]) gradients[0] = computed["dx"];
      if (given.wanted[1]) gradients[1] = computed["dweight"];
      if (in.size() > 3 && given.wanted[3]) gradients[3] = computed["dbias"];
      return gradients;
    };
    Tensors inputs = {require_tensor("x", x), require_tensor("weight", weight),
                      require_tensor("target", target)};
    if (bias) inputs.push_back(*bias);
    const Tensors results = custom_vjp(forward, backward, inputs);
    return Fields{results[0], results[1]};
  });
}

Results linear_cross_entropy_backward(In dloss, In x, In weight, In target, In lse, Optional bias,
                                      int64_t ignore_index, Reduction reduction,
                                      const Outputs& outputs) {
  const auto body = [&](Call& call) {
    const Logits logits(call, x, weight, target, bias, ignore_index);
    const DType wide = logits.wide();
    const Sizes loss_shape = reduction == Reduction::None ? logits.samples() : Sizes();
    return gradients_of(
        logits, reduction,
        {call.unwidened("dloss", dloss, loss_shape, {logits.x().dtype(), wide}), std::nullopt},
        call.unwidened("lse", lse, logits.samples(), {wide}),
        {call.is_requested("dx"), call.is_requested("dweight"),
         bias && call.is_requested("dbias")});
  };
  return Call::run(descriptors::linear_cross_entropy_backward, dloss.where(), outputs, body);
}

}  // namespace tegula::nn
