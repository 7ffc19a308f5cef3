// Random subsets, and dropout from a seed.
#include "extras/arguments.h"

namespace tegula::extras {
namespace {

/// In [0, 1). Sorting by them shuffles; with 53 bits, ties are too rare to favour low indices.
Tensor lots(const Scalar& count, In key) {
  if (key.tensor() != nullptr) Patterns().match("key", key, {int64}, "");
  return uniform({count}, key, {}, {.dtype = float64});
}

Tensor scaled_where_kept(const Tensor& x, const Tensor& mask, const Scalar& p) {
  if (p == 1) return zeros_like(x);
  return cast(wide(x) * mask / (1.0 - p), x.dtype());
}

}  // namespace

Tensor sub_sample(In labels, const Scalar& count, const Scalar& positive_fraction, In key) {
  return run_lone(descriptors::sub_sample, labels.where(), [&] {
    const Tensor given = Patterns().match("labels", labels, {int32}, "N");
    require_count("count", count);
    require_fraction("positive_fraction", positive_fraction);

    const Tensor order = argsort(lots(given.size(0), key));
    const Tensor shuffled = index_select(given, 0, order);
    const Tensor is_positive = shuffled == 1;
    const Tensor is_negative = shuffled == 0;
    const Tensor quota = cast(full({}, count * positive_fraction, float64), int64);
    const Tensor positives = minimum(sum(is_positive), quota);
    const Tensor stays = (is_positive & (cumsum(is_positive, 0) <= positives)) |
                         (is_negative & (cumsum(is_negative, 0) <= count - positives));
    return scatter(given, 0, order, where(stays, shuffled, -1), {}, {.unique = true});
  });
}

Tensors random_choice_with_mask(In x, const Scalar& count, In key) {
  return run(descriptors::random_choice_with_mask, x.where(), [&] {
    const Tensor given = tensor_of("x", x, {bool_});
    if (given.ndim() == 0)
      refuse(ErrorKind::Value, "x must have at least 1 dim, got " + describe(given));
    for (const Scalar& size : given.shape()) require_count("each size of x", size);
    require_count("count", count);

    const Tensor flags = flatten(given);
    const Tensor order = argsort(where(flags, lots(flags.size(0), key), 1.0));
    const Tensor available = sum(flags);
    const Tensor slots =
        count == 0 ? arange(flags.size(0))[{Slice{.stop = Scalar(available)}}] : arange(count);
    const Tensor valid = slots < available;
    Tensor rest = index_select(order, 0, slots, {.mask = valid});
    std::vector<Operand> coordinates;
    for (int dim = given.ndim() - 1; dim > 0; --dim) {
      const Tensor size = maximum(given.size(dim), 1);
      coordinates.insert(coordinates.begin(), rest % size);
      rest = floor_divide(rest, size);
    }
    coordinates.insert(coordinates.begin(), rest);
    return Tensors{cast(stack(coordinates, 1), int32), valid};
  });
}

Tensors dropout_seeded(In x, In seed, const Scalar& p) {
  return run(descriptors::dropout_seeded, x.where(), [&] {
    const Tensor data = tensor_of("x", x, kFloats);
    const Tensor state = Patterns().match("seed", seed, {int64}, "2");
    require_fraction("p", p);

    const Tensor words = uniform(data.shape(), state[0], {.low = state[1]}, {.dtype = uint32});
    const Tensor least = cast(full({}, p * 0x1p32, float64), int64, Rounding::Ceil);
    const Tensor mask = cast(words, int64) >= least;
    const Tensor next_seed = state + arange(2) * floor_divide(data.numel() + 3, 4);
    return Tensors{scaled_where_kept(data, mask, p), mask, next_seed};
  });
}

Tensor dropout_seeded_backward(In dy, In mask, const Scalar& p) {
  return run_lone(descriptors::dropout_seeded_backward, dy.where(), [&] {
    const Tensor upstream = tensor_of("dy", dy, kFloats);
    const Tensor kept = tensor_of("mask", mask, {bool_});
    checks::require_shape("mask", kept, upstream.shape());
    require_fraction("p", p);
    return scaled_where_kept(upstream, kept, p);
  });
}

}  // namespace tegula::extras
