// Operators that scale data by its own statistics.
#include "extras/arguments.h"

namespace tegula::extras {

Tensor normalize_batch(In x, In seq_len, int64_t mode) {
  return run_lone(descriptors::normalize_batch, x.where(), [&] {
    Patterns sizes;
    const Tensor data = sizes.match("x", x, kFloats, "BCL");
    const Tensor given = cast(sizes.match("seq_len", seq_len, kIntegers, "B"), int64);
    require_mode(mode);
    check((given >= 2) & (given <= sizes['L']), "seq_len must be from 2 to the last size of x");

    const Tensor lengths = given[{Slice{}, NewAxis{}, NewAxis{}}];
    const Tensor count = wide(mode == 0 ? lengths : lengths * sizes['C']);
    // Selected rather than multiplied, since the padding may hold anything.
    const auto total = [&](const Tensor& terms) {
      return sum(where(arange(sizes['L']) < lengths, terms, 0.0), mode == 0 ? Dims{2} : Dims{1, 2},
                 true);
    };
    const Tensor centred = wide(data) - total(wide(data)) / count;
    return cast(centred / (sqrt(total(square(centred)) / (count - 1)) + 1e-5), data.dtype());
  });
}

Tensors ifmr(In x, In x_min, In x_max, In cumsum, const Scalar& min_percentile,
             const Scalar& max_percentile, const Scalar& start, const Scalar& end,
             const Scalar& step, bool with_offset) {
  return run(descriptors::ifmr, x.where(), [&] {
    const Tensor data = flatten(wide(tensor_of("x", x, kFloats)));
    const Tensor least = number_of("x_min", x_min);
    const Tensor most = number_of("x_max", x_max);
    const Tensor bins = Patterns().match("cumsum", cumsum, {int32, int64, float32, float64}, "n");
    require(bins.size(0) > 0, [] { return "cumsum must have at least one bin"; });
    require_fraction("min_percentile", min_percentile);
    require_fraction("max_percentile", max_percentile);
    const Scalar leads_there = ((step > 0) & (start < end)) | ((step < 0) & (start > end));
    require(leads_there & (abs(end - start) < abs(step) * 0x1p31),
            [] { return "start, end and step must give from 1 to 2^31 factors to try"; });

    // In float64, since float32 cannot tell the counts of a large tensor apart.
    const Tensor shares = cast(bins, float64) / data.size(0);
    const auto quantile = [&](const Scalar& p) {
      return wide(least + (most - least) * sum(shares < p) / bins.size(0));
    };
    const Tensor high = quantile(max_percentile);
    const Tensor low = quantile(1.0 - min_percentile);

    const Tensor factors = unsqueeze(arange(start, end, step, float32), 1);
    const Tensor below = minimum(low, 0);
    const Tensor raw = with_offset ? (factors * maximum(high, 0) - below) / 255
                                   : factors * maximum(abs(high), abs(low)) / 127;
    const Tensor scale = where(raw < 0x1p-23, 1.0, raw);
    const Tensor offset = with_offset ? -round(below / scale) - 128 : zeros_like(scale);
    const Tensor restored = (clamp(round(data / scale) + offset, -128, 127) - offset) * scale;
    const Tensor best = argmin(sum(square(restored - data), 1));
    return Tensors{index_select(flatten(scale), 0, best), index_select(flatten(offset), 0, best)};
  });
}

}  // namespace tegula::extras
