#include "ops/conv_forms.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/indexed.h"

namespace tegula::ops {

namespace {

/// A stencil is unrolled, so this bounds the time that it takes to build. With one output to a
/// group it may be longer, since a product would then use each element of a window only once.
constexpr int64_t kMostStencilTerms = 128;
/// A core cannot look far enough ahead to overlap longer ones, so their terms take turns at two.
constexpr int64_t kLongestChain = 16;
/// Without groups. With more, the rows of a product share each window.
constexpr int64_t kMostStencilOutputs = 2;

/// The dims, with `dim` moved to the end.
std::vector<int> with_last(int dim, int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
  return order;
}

/// Whether what `value` is made from is contiguous where `dim` of `map`'s domain steps.
bool runs_along(Value value, const IndexMap& map, int dim) {
  if (value->op == ir::Op::Reindex)
    return runs_along(value->operands[0], compose(map, value->map), dim);
  if (value->op == ir::Op::Reduce) {
    IndexMap firsts = map;
    firsts.index.emplace_back(0);
    return runs_along(value->operands[0], firsts, dim);
  }
  if (value->op == ir::Op::Elementwise) {
    const auto is_whole = [](Value operand) {
      return operand->op != ir::Op::Constant && operand->op != ir::Op::Mask &&
             (operand->op != ir::Op::Reindex || !operand->map.broadcasts());
    };
    const auto source = std::ranges::find_if(value->operands, is_whole);
    return source != value->operands.end() && runs_along(*source, map, dim);
  }
  const Expr offset = value->op == ir::Op::Load
                          ? ir::dot(compose(map, value->map).index,
                                    builder().program().buffers[value->buffer].strides)
                          : ir::flatten_index(map.index, value->shape);
  return slope(offset, axes_of(map.domain)[dim]) == 1;
}

bool lies_channels_last(Value value) {
  return runs_along(value, IndexMap::identity(value->shape), 1);
}

/// Whether it is read from memory as it is.
bool is_in_memory(Value value) {
  return value->op == ir::Op::Load
             ? value->operands.empty()
             : value->op == ir::Op::Reindex && is_in_memory(value->operands[0]);
}

}  // namespace

TensorState stored_along(const TensorState& x, int dim) {
  const Value value = read(x);
  if (is_in_memory(value) && runs_along(value, IndexMap::identity(value->shape), dim)) return x;
  const int buffer = new_buffer(x.dtype, value->shape);
  builder().program().buffers[buffer].lay_out(with_last(dim, x.rank()));
  builder().store(buffer, IndexMap::identity(value->shape), value);
  builder().add({.op = ir::Op::Barrier, .buffer = buffer});
  return buffer_tensor(buffer, x.shape).state();
}

namespace {

Value permuted(Value value, const std::vector<int>& order) {
  return builder().reindex(value, IndexMap::permutation(value->shape, order));
}

/// The leading box `part` of `value`, as `shape`.
Value part_as(Value value, const Shape& part, const Shape& shape) {
  return builder().reindex(value,
                           compose(IndexMap::reshape(shape, part), IndexMap::identity(part)));
}

class Convolver {
 public:
  explicit Convolver(Convolution convolution)
      : c_(std::move(convolution)), batch_(c_.x.valid()[0]) {
    for (const Slide& slide : c_.slides) window_.push_back(slide.size);
    depth_ = c_.inputs * ir::element_count(window_);
  }

  Tensor run() {
    const Value sums = is_stencil()         ? as_stencil()
                       : suits_pixel_rows() ? with_pixels_as_rows()
                                            : with_pixels_as_columns();
    return make_tensor(sums, joined({c_.x.shape[0], c_.weight.shape[0]}, places_.shape));
  }

 private:
  static bool is_at_most(const Expr& size, int64_t most) {
    return size.constant().value_or(INT64_MAX) <= most;
  }

  static bool is_few(const Expr& channels) { return is_at_most(channels, kFewestChannelsLast - 1); }

  bool may_store() const {
    return !trace().scope()->in_kernel && is_wholly_valid(c_.x) && is_wholly_valid(c_.weight);
  }

  bool is_stencil() const {
    const bool suits_product = c_.groups == 1 && !is_at_most(c_.outputs, kMostStencilOutputs);
    return is_few(c_.outputs) && !suits_product &&
           is_at_most(depth_, kMostStencilTerms * (c_.outputs == 1 ? 3 : 1)) && depth_ != 0;
  }

  bool suits_pixel_rows() const {
    if (!may_store()) return false;
    // Turning the images about would take longer than their products.
    if ((is_few(c_.outputs) || is_few(c_.inputs)) && !lies_channels_last(read(c_.x))) return false;
    // The taps along the last dim are then one run.
    if (is_few(c_.inputs))
      return c_.groups == 1 && c_.slides.back().dilation == 1 &&
             !is_at_most(c_.inputs * window_.back(), 7);
    // Otherwise the images are the right operand as they lie.
    const auto moves = [](const Slide& slide) {
      return slide.size != 1 || slide.stride != 1 ||
             slide.padding.before + slide.padding.after != 0;
    };
    return std::ranges::any_of(c_.slides, moves) || lies_channels_last(read(c_.x));
  }

  Value windows(const TensorState& x) {
    const Windows all = windows_of(x, c_.slides, 0);
    places_ = all.places;
    return all.elements;
  }

  Shape result_shape() const { return joined({batch_, c_.outputs * c_.groups}, places_.valid); }

  /// [groups, outputs, depth]. Both products take the channels innermost in the depth, so that the
  /// order of a sum does not depend on the layout.
  Value filters() {
    // Each block gathers a few filters again in less time than its windows take.
    const bool is_stored = may_store() && depth_ != c_.inputs && !is_few(c_.outputs);
    const Value all = read(is_stored ? stored_along(c_.weight, 1) : c_.weight);
    return part_as(permuted(all, with_last(1, c_.weight.rank())),
                   joined(joined({c_.outputs * c_.groups}, window_), {c_.inputs}),
                   {c_.groups, c_.outputs, depth_});
  }

  /// [groups, pixels, depth], or with each image apart, [N, groups, its pixels, depth].
  Value rows_of(Value elements, bool joins_images) {
    const Shape& places = places_.valid;
    const Shape pixels = joins_images ? joined({batch_}, places) : places;
    IndexMap map = IndexMap::identity(joined(joins_images ? Shape() : Shape{batch_},
                                             {c_.groups, ir::element_count(pixels), depth_}));
    const Expr group = map.index.rbegin()[2];
    const Shape pixel = joined({map.index.begin(), map.index.end() - 3},
                               ir::unflatten_index(map.index.rbegin()[1], pixels));
    const Shape term = ir::unflatten_index(map.index.back(), joined(window_, {c_.inputs}));
    map.index =
        joined(joined({pixel[0], group * c_.inputs + term.back()}, {term.begin(), term.end() - 1}),
               {pixel.begin() + 1, pixel.end()});
    return builder().reindex(elements, map);
  }

  /// Each output is a chain of multiply-adds. The taps step fastest
  /// along the first dim, so that neighbouring rows need an element at nearly the same time.
  Value as_stencil() {
    const auto wide = [&](const TensorState& x) {
      return make_tensor(builder().cast(read(x), c_.sum_dtype), x.shape).state();
    };
    const Value elements = windows(wide(c_.x));
    const Shape shape = result_shape();
    const std::vector<Expr> axes = axes_of(shape);
    const Value weights =
        read(may_store() && lies_channels_last(read(c_.x)) ? stored_along(wide(c_.weight), 0)
                                                           : wide(c_.weight));
    std::vector<Formula> chains;
    const int64_t chain_count = depth_.constant_term() > kLongestChain ? 2 : 1;
    for (int64_t term = 0; term < depth_.constant_term(); ++term) {
      const int64_t taps = ir::element_count(window_).constant_term();
      const Expr input = term / taps;
      Shape tap = ir::unflatten_index(term % taps, {window_.rbegin(), window_.rend()});
      std::ranges::reverse(tap);
      const Shape place =
          joined(joined({axes[0], ir::floor_div(axes[1], c_.outputs) * c_.inputs + input}, tap),
                 {axes.begin() + 2, axes.end()});
      const Formula element = formula(builder().reindex(elements, {shape, place}));
      const Formula factor =
          formula(builder().reindex(weights, {shape, joined({axes[1], input}, tap)}));
      if (term < chain_count) {
        chains.push_back(element * factor);
      } else {
        Formula& sum = chains[term % chain_count];
        sum = is_float(c_.sum_dtype) ? element.fma(factor, sum) : element * factor + sum;
      }
    }
    return (chain_count == 1 ? chains[0] : chains[0] + chains[1]).value();
  }

  /// Makes the padding part of the images, so that nothing breaks a run of taps, and adds channels
  /// of zeros until those of a pixel are whole words.
  void pad_in_memory() {
    const int64_t per_word = std::max(4 / itemsize(c_.x.dtype), 1);
    c_.inputs = ir::ceil_div(c_.inputs, per_word) * per_word;
    depth_ = c_.inputs * ir::element_count(window_);
    const auto padded = [&](const TensorState& x, Shape shape, const Shape& offsets) {
      shape[1] = c_.inputs;
      return make_tensor(extend(read(x), shape, builder().constant(x.dtype, shape, 0), offsets),
                         shape)
          .state();
    };
    Shape shape = c_.x.shape;
    Shape offsets(2);
    for (Slide& slide : c_.slides) {
      shape[offsets.size()] = shape[offsets.size()] + slide.padding.before + slide.padding.after;
      offsets.emplace_back(std::exchange(slide.padding, {0, 0}).before);
    }
    c_.x = padded(c_.x, shape, offsets);
    c_.weight = padded(c_.weight, c_.weight.shape, {});
  }

  /// One product for each group: [pixels, depth] by [depth, outputs]. A row is a few long runs of
  /// memory.
  Value with_pixels_as_rows() {
    if (is_few(c_.inputs)) {
      windows(c_.x);  // An error must show the images as they came.
      pad_in_memory();
    }
    const Value left = rows_of(windows(stored_along(c_.x, 1)), true);
    const Shape& places = places_.valid;
    const Expr pixels = batch_ * ir::element_count(places);

    const Value sums = builder().matmul(
        left, permuted(filters(), {0, 2, 1}),
        builder().constant(c_.sum_dtype, {c_.groups, pixels, c_.outputs}, 0), false);
    IndexMap back = IndexMap::identity(result_shape());
    const Expr channel = back.index[1];
    back.index.erase(back.index.begin() + 1);
    back.index = {ir::floor_div(channel, c_.outputs),
                  ir::flatten_index(back.index, joined({batch_}, places)),
                  ir::mod(channel, c_.outputs)};
    return builder().reindex(sums, back);
  }

  /// One product for each group of each image: [outputs, depth] by [depth, pixels].
  Value with_pixels_as_columns() {
    const Value columns = permuted(rows_of(windows(c_.x), false), {0, 1, 3, 2});
    const Expr pixels = columns->shape.back();
    IndexMap for_each_image = IndexMap::identity({batch_, c_.groups, c_.outputs, depth_});
    for_each_image.index.erase(for_each_image.index.begin());
    const Value sums = builder().matmul(
        builder().reindex(filters(), for_each_image), columns,
        builder().constant(c_.sum_dtype, {batch_, c_.groups, c_.outputs, pixels}, 0), false);
    return reshaped(sums, result_shape());
  }

  Convolution c_;
  Expr batch_;
  Shape window_;
  Expr depth_;
  /// Known once the windows are made.
  Box places_;
};

}  // namespace

Tensor sums_of(const Convolution& convolution) { return Convolver(convolution).run(); }

Tensor laid_like(const Tensor& result, const TensorState& images) {
  if (!trace().keeps_dim_orders() || trace().scope()->in_kernel) return result;
  const bool has_channels_last = lies_channels_last(read(images));
  if (lies_channels_last(read(traced(result))) == has_channels_last) return result;
  const int rank = images.rank();
  const std::vector<int> order = with_last(has_channels_last ? 1 : rank - 1, rank);
  return with_dim_order(result, {order.begin(), order.end()});
}

}  // namespace tegula::ops
