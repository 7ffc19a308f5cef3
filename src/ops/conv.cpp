// Convolution and pooling.
#include <algorithm>

#include "ops/conv_rule.h"
#include "ops/product.h"
#include "ops/rules.h"

namespace tegula {

using namespace ops;

namespace {

/// One value for each output channel, lined up with dim 1 of the result.
std::optional<Operand> per_channel(const std::optional<Operand>& given, std::string_view name,
                                   size_t spatial_dims) {
  if (!given || given->tensor() == nullptr) return given;
  if (given->tensor()->ndim() > 1) {
    reject(ErrorKind::Value, name,
           " must be a scalar or have one entry for each output channel, got ",
           describe(traced(*given)));
  }
  std::vector<Subscript> entries(spatial_dims + 1, NewAxis{});
  entries[0] = Ellipsis{};
  return subscript(*given, entries);
}

Tensor convolve(const TensorState& x, const TensorState& weight, const ConvOptions& options) {
  const DType dtype = accumulator_of(weight.dtype, x.dtype);
  const int64_t groups = within(options.groups, 1, "groups");
  const auto message = [&] {
    return text("with groups=", groups,
                ", weight must be [out_channels, in_channels / groups, ...] and groups must divide "
                "out_channels; got x ",
                describe(x), " and weight ", describe(weight));
  };
  // Channels belong to the model, and constant ones make much better code.
  const Expr group_inputs = trace().specialize(weight.shape[1]);
  const Expr group_outputs = trace().specialize(weight.shape[0]) / groups;
  trace().require_equal(weight.shape[0], group_outputs * groups, message);
  trace().require_equal(x.shape[1], group_inputs * groups, message);
  const auto require_whole = [](const TensorState& tensor, int dim) {
    trace().require_equal(tensor.valid()[dim], tensor.shape[dim], [&] {
      return text("dim ", dim, " of ", describe(tensor),
                  " must be wholly valid. Use tg.fill_pad first");
    });
  };
  for (int dim = groups == 1 ? 2 : 0; dim < weight.rank(); ++dim) require_whole(weight, dim);
  if (groups > 1) require_whole(x, 1);
  const Expr inputs =
      groups == 1 ? trace().resolve(ir::min(x.valid()[1], weight.valid()[1])) : group_inputs;
  const Expr outputs = groups == 1 ? trace().resolve(weight.valid()[0]) : group_outputs;

  const std::vector<Slide> slides = slides_of({weight.shape.begin() + 2, weight.shape.end()},
                                              options.stride, options.dilation, options.padding);
  return sums_with_rule(
      {widened_operand(x), widened_operand(weight), slides, groups, inputs, outputs, dtype});
}

}  // namespace

Tensor conv(In x, In weight, const ConvOptions& options) {
  return record("conv", x.where(), [&] {
    const TensorState input = traced(x);
    const TensorState filters = traced(weight);
    const bool is_batched = input.rank() == filters.rank();
    if (filters.rank() < 3 || filters.rank() > 5 ||
        (!is_batched && input.rank() != filters.rank() - 1)) {
      reject(ErrorKind::Value,
             "needs x [N, C, ...] and weight [out_channels, C / groups, ...] with 1 to 3 spatial "
             "dims, got ",
             describe(input), " and ", describe(filters));
    }
    const TensorState images = is_batched ? input : traced(unsqueeze(x, 0));
    const Tensor sums = convolve(images, filters, options);
    const size_t spatial_dims = filters.shape.size() - 2;
    const Tensor result = finish_product(sums, input.dtype, options.out_dtype,
                                         {per_channel(options.bias, "bias", spatial_dims),
                                          per_channel(options.scale, "scale", spatial_dims),
                                          {},
                                          options.relu});
    const Tensor laid = laid_like(result, images);
    return is_batched ? laid : squeeze(laid, 0);
  });
}

Tensor max_pool(In x, const Steps& kernel_size, const std::optional<Steps>& stride,
                const Steps& padding) {
  return record("max_pool", x.where(), [&] {
    const TensorState source = traced(x);
    if (source.rank() < 3 || source.rank() > 5)
      reject(ErrorKind::Value, "needs [N, C, ...] with 1 to 3 spatial dims, got ",
             describe(source));
    accepted_dtype(source.dtype, Takes::Numbers);
    const Steps sizes = for_each_dim(kernel_size, source.shape.size() - 2, "kernel_size");
    const std::vector<Slide> slides =
        slides_of({sizes.begin(), sizes.end()}, stride.value_or(sizes), {1},
                  {padding.begin(), padding.end()});
    for (const Slide& slide : slides) {
      if (slide.padding.before > slide.size.constant_term() / 2)
        reject(ErrorKind::Value, "padding must be at most half the kernel size, got ",
               slide.padding.before, " for ", slide.size);
    }
    const DType wide = ir::compute_dtype(source.dtype);
    const Windows windows =
        windows_of(traced(cast(x, wide)), slides, ir::identity_of(Primitive::Maximum, wide));

    const Shape valid = joined({source.valid()[0], source.valid()[1]}, windows.places.valid);
    IndexMap rows = IndexMap::identity(joined(valid, {ir::element_count(windows.window)}));
    const std::vector<Expr> in_window = ir::unflatten_index(rows.index.back(), windows.window);
    rows.index.pop_back();
    rows.index.insert(rows.index.begin() + 2, in_window.begin(), in_window.end());
    const Value taps = builder().reindex(windows.elements, rows);
    Value largest = builder().reduce(Primitive::Maximum, taps);
    if (tape().is_on()) {
      const Value is_real = windows_of(traced(ones_like(x, bool_)), slides, 0).elements;
      largest = as_first_maximum(largest, taps, builder().reindex(is_real, rows));
    }
    return make_tensor(builder().cast(largest, source.dtype),
                       joined({source.shape[0], source.shape[1]}, windows.places.shape));
  });
}

}  // namespace tegula
