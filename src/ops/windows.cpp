#include "ops/windows.h"

namespace tegula::ops {

Expr Slide::places(const Expr& extent) const {
  return ir::floor_div(extent + padding.before + padding.after - dilation * (size - 1) - 1,
                       stride) +
         1;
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

}  // namespace tegula::ops
