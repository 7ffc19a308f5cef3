// Ops over sliding windows. The windows are an index map, so they are never stored.
#include <algorithm>

#include "ops/product.h"

namespace tegula {

using namespace ops;

namespace {

/// How a window slides along one dim.
struct Slide {
  Expr size;
  int64_t stride;
  int64_t dilation;
  Padding padding;

  /// How many places it has over `extent` elements; 0 or less if it does not fit.
  Expr places(const Expr& extent) const {
    return ir::floor_div(extent + padding.before + padding.after - dilation * (size - 1) - 1,
                         stride) +
           1;
  }
};

/// One entry for each of `count` dims, from one or from that many.
template <typename T>
std::vector<T> for_each_dim(std::vector<T> given, size_t count, std::string_view name) {
  if (given.size() == 1) given.resize(count, given[0]);
  if (given.size() != count)
    reject(ErrorKind::Value, name, " needs one entry, or one for each of the ", count,
           " spatial dims; got ", given.size());
  return given;
}

int64_t within(int64_t value, int64_t least, std::string_view name) {
  constexpr int64_t kMost = int64_t{1} << 30;
  if (value < least || value > kMost)
    reject(ErrorKind::Value, name, " must be from ", least, " to 2^30, got ", value);
  return value;
}

std::vector<Slide> slides_of(const Shape& window, const Steps& stride, const Steps& dilation,
                             const std::vector<Padding>& padding) {
  const Steps strides = for_each_dim(stride, window.size(), "stride");
  const Steps dilations = for_each_dim(dilation, window.size(), "dilation");
  const std::vector<Padding> paddings = for_each_dim(padding, window.size(), "padding");
  std::vector<Slide> slides;
  for (size_t dim = 0; dim < window.size(); ++dim) {
    slides.push_back(
        {within(trace().specialize(window[dim]), 1, "the kernel size"),
         within(strides[dim], 1, "stride"),
         within(dilations[dim], 1, "dilation"),
         {within(paddings[dim].before, 0, "padding"), within(paddings[dim].after, 0, "padding")}});
  }
  return slides;
}

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// The windows of `x`, which is [N, C, spatial...].
struct Windows {
  /// [N, C, window..., places...]
  Value elements;
  Shape window;
  Box places;
};

Windows windows_of(const TensorState& x, const std::vector<Slide>& slides, ir::Bits fill) {
  Windows windows{};
  Shape padded = x.valid();
  std::vector<Expr> offsets(2);
  for (size_t k = 0; k < slides.size(); ++k) {
    const Slide& slide = slides[k];
    const Expr count = slide.places(trace().resolve(x.shape[k + 2]));
    trace().require(ir::at_least(count, 1), ErrorKind::Value, [&] {
      return text("the window spans ", trace().show(slide.dilation * (slide.size - 1) + 1),
                  " elements along spatial dim ", k, ", more than ", describe(x),
                  " has with its padding");
    });
    windows.window.push_back(slide.size);
    windows.places.shape.push_back(ir::max(count, 0));
    windows.places.valid.push_back(ir::max(slide.places(trace().resolve(x.valid()[k + 2])), 0));
    offsets.emplace_back(slide.padding.before);
    padded[k + 2] = padded[k + 2] + slide.padding.before + slide.padding.after;
  }
  IndexMap map = IndexMap::identity(
      joined(joined({x.valid()[0], x.valid()[1]}, windows.window), windows.places.valid));
  require_indexable(map.domain);
  for (size_t k = 0; k < slides.size(); ++k)
    map.index[k + 2] =
        map.index[k + 2] * slides[k].dilation + map.index[k + 2 + slides.size()] * slides[k].stride;
  map.index.resize(x.rank());
  const Value surrounded =
      extend(read(x), padded, builder().constant(x.dtype, padded, fill), offsets);
  windows.elements = builder().reindex(surrounded, map);
  return windows;
}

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

  const Windows windows = windows_of(widened_operand(x),
                                     slides_of({weight.shape.begin() + 2, weight.shape.end()},
                                               options.stride, options.dilation, options.padding),
                                     0);
  const Expr batch = x.valid()[0];
  const Expr depth = inputs * ir::element_count(windows.window);
  const Expr places = ir::element_count(windows.places.valid);
  // Each group of each image is one product: [outputs, depth] by [depth, places].
  const auto as = [](Value value, const Shape& part, const Shape& shape) {
    return builder().reindex(value,
                             compose(IndexMap::reshape(shape, part), IndexMap::identity(part)));
  };
  const Value columns =
      as(windows.elements,
         joined(joined({batch, inputs * groups}, windows.window), windows.places.valid),
         {batch, groups, depth, places});
  const Value filters =
      as(read(widened_operand(weight)), joined({outputs * groups, inputs}, windows.window),
         {groups, outputs, depth});
  IndexMap for_each_image = IndexMap::identity({batch, groups, outputs, depth});
  for_each_image.index.erase(for_each_image.index.begin());
  const Value sums =
      builder().matmul(builder().reindex(filters, for_each_image), columns,
                       builder().constant(dtype, {batch, groups, outputs, places}, 0), false);
  const Shape valid = joined({batch, outputs * groups}, windows.places.valid);
  return make_tensor(builder().reindex(sums, IndexMap::reshape(valid, sums->shape)),
                     joined({x.shape[0], group_outputs * groups}, windows.places.shape));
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
    const Tensor sums = convolve(is_batched ? input : traced(unsqueeze(x, 0)), filters, options);
    const size_t spatial_dims = filters.shape.size() - 2;
    const Tensor result = finish_product(sums, input.dtype, options.out_dtype,
                                         {per_channel(options.bias, "bias", spatial_dims),
                                          per_channel(options.scale, "scale", spatial_dims),
                                          {},
                                          options.relu});
    return is_batched ? result : squeeze(result, 0);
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
    const Value largest =
        builder().reduce(Primitive::Maximum, builder().reindex(windows.elements, rows));
    return make_tensor(builder().cast(largest, source.dtype),
                       joined({source.shape[0], source.shape[1]}, windows.places.shape));
  });
}

}  // namespace tegula
