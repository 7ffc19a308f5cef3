// Sliding windows. They are an index map, so they are never stored.
#pragma once

#include "ops/elementwise.h"

namespace tegula::ops {

/// How a window slides along one dim.
struct Slide {
  Expr size;
  int64_t stride;
  int64_t dilation;
  Padding padding;

  /// How many places it has over `extent` elements; 0 or less if it does not fit.
  Expr places(const Expr& extent) const;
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

/// `value`, which must be from `least` to 2^30.
int64_t within(int64_t value, int64_t least, std::string_view name);

std::vector<Slide> slides_of(const Shape& window, const Steps& stride, const Steps& dilation,
                             const std::vector<Padding>& padding);

Shape joined(Shape first, const Shape& second);

/// The windows of `x`, which is [N, C, spatial...].
struct Windows {
  /// [N, C, window..., places...]
  Value elements;
  Shape window;
  Box places;
};

Windows windows_of(const TensorState& x, const std::vector<Slide>& slides, ir::Bits fill);

}  // namespace tegula::ops
