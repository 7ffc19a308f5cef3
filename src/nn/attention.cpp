// The attention operators: their checks, around the tile programs.
#include <limits>

#include "nn/attention_tiles.h"
#include "nn/call.h"

namespace tegula::nn {
namespace {

Tensor heads_of(Call& call, const std::string& name, In x, const DTypes& dtypes) {
  Tensor tensor = call.unwidened(name, x, dtypes);
  if (tensor.ndim() != 4)
    refuse(ErrorKind::Value, name + " must be [batch, heads, length, d], got " + describe(tensor));
  return tensor;
}

/// With four dims.
Tensor mask_of(Call& call, const Tensor& given, DType dtype, const Sizes& scores) {
  Tensor mask = call.unwidened("mask", given, {bool_, dtype, float32});
  const auto message = [&] {
    return "mask must broadcast to the scores " + describe_shape(scores) + ", got " +
           describe(given);
  };
  if (mask.ndim() > 4) refuse(ErrorKind::Value, message());
  while (mask.ndim() < 4) mask = unsqueeze(mask, 0);
  for (int dim = 0; dim < 4; ++dim) {
    const Scalar size = mask.size(dim);
    if (size.is_constant() ? size.as_int() != 1 : (size == scores[dim]) || size != 1)
      require_equal({scores[dim]}, {size}, message);
  }
  return mask;
}

Attention checked(Call& call, In q, In k, In v, Optional mask, bool causal,
                  std::optional<int64_t> window, const std::optional<Scalar>& scale,
                  const std::optional<Scalar>& softcap) {
  const Tensor queries = heads_of(call, "q", q, {float32, float16, bfloat16, float64});
  const Tensor keys = heads_of(call, "k", k, {queries.dtype()});
  const Tensor values = heads_of(call, "v", v, {queries.dtype()});
  require_shape("k", keys, {queries.size(0), keys.size(1), keys.size(2), queries.size(3)});
  require_shape("v", values, {keys.size(0), keys.size(1), keys.size(2), values.size(3)});
  const auto heads_message = [&] {
    return "the heads of k " + describe_shape(keys.shape()) + " must divide those of q " +
           describe_shape(queries.shape());
  };
  require((keys.size(1) > 0) & (queries.size(1) > 0), heads_message);
  require(queries.size(1) % keys.size(1) == 0, heads_message);
  if (window && *window < 1)
    refuse(ErrorKind::Value, "window must be at least 1, got " + std::to_string(*window));
  if (softcap) {
    require((*softcap > 0) & (*softcap < std::numeric_limits<double>::infinity()),
            [] { return "softcap must be positive and finite"; });
  }
  Attention attention{queries, keys, values, {}, causal, window, scale, softcap};
  if (mask) {
    attention.mask = mask_of(call, *mask, queries.dtype(),
                             {queries.size(0), queries.size(1), queries.size(2), keys.size(2)});
  }
  return attention;
}

}  // namespace

Results attention(In q, In k, In v, Optional mask, bool causal, std::optional<int64_t> window,
                  const std::optional<Scalar>& scale, const std::optional<Scalar>& softcap,
                  const Outputs& outputs) {
  return Call::run(descriptors::attention, q.where(), outputs, [&](Call& call) {
    const auto [y, lse] = attend(checked(call, q, k, v, mask, causal, window, scale, softcap));
    return Fields{y, lse};
  });
}

Results attention_backward(In dy, In q, In k, In v, In y, In lse, Optional mask, bool causal,
                           std::optional<int64_t> window, const std::optional<Scalar>& scale,
                           const std::optional<Scalar>& softcap, const Outputs& outputs) {
  return Call::run(descriptors::attention_backward, dy.where(), outputs, [&](Call& call) {
    const Attention given = checked(call, q, k, v, mask, causal, window, scale, softcap);
    const DType dtype = given.q.dtype();
    const Sizes rows = {given.q.size(0), given.q.size(1), given.q.size(2)};
    const Sizes shape = {rows[0], rows[1], rows[2], given.v.size(3)};
    const Tensor upstream = call.unwidened("dy", dy, shape, {dtype});
    const Attended forward{call.unwidened("y", y, shape, {dtype}),
                           call.unwidened("lse", lse, rows, {wide_for(dtype)})};
    const bool wants_dmask = mask && mask->dtype() != bool_ && call.is_requested("dmask");
    const auto [dq, dk, dv, dmask] = attention_gradients(given, upstream, forward, wants_dmask);
    return Fields{dq, dk, dv,
                  dmask ? std::optional(reshape(*dmask, mask.value().shape())) : std::nullopt};
  });
}

}  // namespace tegula::nn
