#include "ops/conv_rule.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/indexed.h"
#include "ops/marks.h"

namespace tegula::ops {
namespace {

TensorState tensor_of(Value value) { return make_tensor(value, value->shape).state(); }

/// It holds no symbols of the trace, so it is portable.
class ConvolutionGradient {
 public:
  explicit ConvolutionGradient(const Convolution& c)
      : slides_(c.slides),
        groups_(c.groups),
        inputs_(trace().specialize(c.inputs)),
        outputs_(trace().specialize(c.outputs)),
        dtype_(c.sum_dtype) {}

  Values operator()(const Pull& asked) const {
    const Value x = asked.inputs[0], weight = asked.inputs[1];
    // Rounded as the operands are, so that the same units multiply it.
    const Value g = builder().cast(asked.cotangents[0], x->dtype);
    return {asked.wanted[0] ? of_images(g, weight, x->shape) : nullptr,
            asked.wanted[1] ? reshaped(of_weight(g, x), weight->shape) : nullptr};
  }

 private:
  static int64_t span_of(const Slide& slide) {
    return slide.dilation * (slide.size.constant_term() - 1) + 1;
  }

  /// Position `q * stride + phase` of the padded images gets a convolution of the cotangent, at
  /// `q`, with every stride-th tap from `phase` on. Each phase is a channel of one convolution.
  Value of_images(Value g, Value weight, const Shape& shape) const {
    std::vector<Slide> back;
    Shape phases, offsets(2);
    for (const Slide& slide : slides_) {
      const bool steps = slide.stride > 1;
      Slide own{steps ? ir::ceil_div(span_of(slide), slide.stride) : slide.size, 1,
                steps ? 1 : slide.dilation, 0};
      // What only the padding would get is left out.
      const int64_t reach = span_of(own) - 1;
      const int64_t skipped = std::min(slide.padding.before / slide.stride, reach);
      own.padding = {reach - skipped, steps ? reach : reach - std::min(slide.padding.after, reach)};
      back.push_back(own);
      phases.emplace_back(slide.stride);
      offsets.emplace_back(skipped * slide.stride - slide.padding.before);
    }
    const Tensor sums = sums_of({tensor_of(g), tensor_of(turned(weight, back, phases)), back,
                                 groups_, outputs_, inputs_ * ir::element_count(phases), dtype_});
    const Value whole = interleaved(read(sums.state()), phases);
    return extend(whole, shape, builder().constant(dtype_, shape, 0), offsets);
  }

  /// [groups * inputs * phases, outputs, taps...]
  Value turned(Value weight, const std::vector<Slide>& back, const Shape& phases) const {
    const Shape channels = joined({groups_, inputs_}, phases);
    Shape shape = {ir::element_count(channels), outputs_};
    for (const Slide& slide : back) shape.push_back(slide.size);
    const std::vector<Expr> axes = ir::axes_of(shape), of = ir::unflatten_index(axes[0], channels);
    IndexMap map{shape, {of[0] * outputs_ + axes[1], of[1]}};
    for (size_t k = 0; k < slides_.size(); ++k) {
      const Slide& slide = slides_[k];
      const Expr step = (back[k].size - 1 - axes[k + 2]) * back[k].dilation;
      const Expr at = step * slide.stride + of[k + 2];
      map.index.push_back(ir::floor_div(at, slide.dilation));
      map.require_nonnegative(-ir::mod(at, slide.dilation));
      map.require_nonnegative(span_of(slide) - 1 - at);
    }
    return builder().reindex_or(weight, map, builder().constant(weight->dtype, shape, 0));
  }

  /// A write has strides, where a reshape would divide each index.
  Value interleaved(Value sums, const Shape& phases) const {
    if (ir::element_count(phases) == 1) return sums;
    const Shape places(sums->shape.begin() + 2, sums->shape.end());
    Shape shape = {sums->shape[0], inputs_ * groups_}, parts = shape;
    for (size_t k = 0; k < places.size(); ++k) {
      shape.push_back(places[k] * phases[k]);
      parts.insert(parts.end(), {places[k], phases[k]});
    }
    const std::vector<Expr> axes = ir::axes_of(parts);
    IndexMap from{parts, {axes[0], axes[1]}}, to = from;
    for (size_t k = 0; k < places.size(); ++k) {
      const Expr &place = axes[2 + 2 * k], &phase = axes[3 + 2 * k];
      from.index[1] = from.index[1] * phases[k] + phase;
      from.index.push_back(place);
      to.index.push_back(place * phases[k] + phase);
    }
    const Tensor whole = buffer_tensor(new_buffer(dtype_, shape), shape);
    write(make_view(whole.state(), to, parts).state(), builder().reindex(sums, from));
    return read(whole.state());
  }

  /// A sum over all pixels, of the cotangent times the windows.
  Value of_weight(Value g, Value x) const {
    const bool is_depthwise = inputs_ == 1 && outputs_ < kFewestChannelsLast;
    const bool has_taps = std::ranges::any_of(slides_, [](const Slide& s) { return s.size != 1; });
    if (is_depthwise) return by_sums(g, windows_in(tensor_of(x)));
    if (inputs_ < kFewestChannelsLast) return by_one_product(g, windows_in(tensor_of(x)), has_taps);
    return by_a_product_for_each_tap(read(stored(g, 1)), windows_in(stored(x, 1)));
  }

  static TensorState stored(Value value, int dim) {
    return trace().scope()->in_kernel ? tensor_of(value) : stored_along(tensor_of(value), dim);
  }

  /// [N, C, taps, places...]
  Value windows_in(const TensorState& x) const {
    const Windows windows = windows_of(x, slides_, 0);
    return reshaped(
        windows.elements,
        joined({x.shape[0], x.shape[1], ir::element_count(windows.window)}, windows.places.valid));
  }

  static Shape pixels_of(Value g) {
    return joined({g->shape[0]}, {g->shape.begin() + 2, g->shape.end()});
  }

  /// The `elements` at a pixel, whose first dim is the image, and at the dims that follow that.
  static Value at_pixel(Value elements, const Shape& domain, const Shape& middle,
                        const Shape& pixel) {
    return builder().reindex(
        elements, {domain, joined(joined({pixel[0]}, middle), {pixel.begin() + 1, pixel.end()})});
  }

  /// A product would have one column. The lanes go along the last dim, which is summed last.
  Value by_sums(Value g, Value windows) const {
    Shape outer = pixels_of(g);
    outer.pop_back();
    const Shape domain = {g->shape[1], windows->shape[2], g->shape.back(),
                          ir::element_count(outer)};
    const std::vector<Expr> at = ir::axes_of(domain);
    const Shape pixel = joined(ir::unflatten_index(at[3], outer), {at[2]});
    const Formula terms =
        formula(at_pixel(g, domain, {at[0]}, pixel)).to(dtype_) *
        formula(at_pixel(windows, domain, {ir::floor_div(at[0], outputs_), at[1]}, pixel))
            .to(dtype_);
    return builder().reduce(Primitive::Add, builder().reduce(Primitive::Add, terms.value()));
  }

  /// [groups, copies, outputs, pixels] by [groups, copies, pixels, columns].
  Value product_with(Value g, Value right) const {
    const Shape left = {groups_, right->shape[1], outputs_, right->shape[2]};
    const std::vector<Expr> at = ir::axes_of(left);
    return builder().matmul(
        at_pixel(g, left, {at[0] * outputs_ + at[2]}, ir::unflatten_index(at[3], pixels_of(g))),
        right, builder().constant(dtype_, {groups_, left[1], outputs_, right->shape[3]}, 0), false);
  }

  Value by_one_product(Value g, Value windows, bool stores) const {
    std::vector<int> order(windows->shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + 3);
    Value columns = builder().reindex(windows, IndexMap::permutation(windows->shape, order));
    if (stores) columns = read(stored(columns, order.back()));
    columns = reshaped(columns,
                       {groups_, 1, inputs_ * windows->shape[2], ir::element_count(pixels_of(g))});
    return product_with(g, builder().reindex(columns, IndexMap::permutation(
                                                          columns->shape, std::array{0, 1, 3, 2})));
  }

  /// Each row of the right operand has the channels of a pixel.
  Value by_a_product_for_each_tap(Value g, Value windows) const {
    const Shape pixels = pixels_of(g);
    const Shape right = {groups_, windows->shape[2], ir::element_count(pixels), inputs_};
    const std::vector<Expr> at = ir::axes_of(right);
    const Value sums = product_with(g, at_pixel(windows, right, {at[0] * inputs_ + at[3], at[1]},
                                                ir::unflatten_index(at[2], pixels)));
    return builder().reindex(sums, IndexMap::permutation(sums->shape, std::array{0, 2, 3, 1}));
  }

  std::vector<Slide> slides_;
  int64_t groups_, inputs_, outputs_;
  DType dtype_;
};

}  // namespace

Tensor sums_with_rule(const Convolution& c) {
  const Tensor sums = sums_of(c);
  if (!tape().is_on() || !is_float(c.sum_dtype) || !is_wholly_valid(c.x) ||
      !is_wholly_valid(c.weight))
    return sums;
  const RuleUse use{{ConvolutionGradient(c)}, {read(c.x), read(c.weight)}};
  return make_tensor(with_rule({read(sums.state())}, use)[0], sums.state().shape);
}

}  // namespace tegula::ops
