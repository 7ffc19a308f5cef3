#pragma once

#include "tegula/ops.h"

namespace tegula::extras {

/// Float32 corners, for any number of boxes.
struct Box {
  /// The first four of the last dim.
  static Box from_rows(const Tensor& rows) {
    const auto column = [&](int64_t i) { return cast(rows[{Ellipsis{}, Scalar(i)}], float32); };
    return {column(0), column(1), column(2), column(3)};
  }

  Tensor area() const { return relu(x2 - x1) * relu(y2 - y1); }

  Tensor x1, y1, x2, y2;
};

inline Tensor shared_area(const Box& a, const Box& b) {
  return Box{maximum(a.x1, b.x1), maximum(a.y1, b.y1), minimum(a.x2, b.x2), minimum(a.y2, b.y2)}
      .area();
}

inline Tensor share_of(const Tensor& part, const Tensor& whole) {
  return where(whole == 0, 0.0, part / whole);
}

inline Tensor intersection_over_union(const Box& a, const Box& b) {
  const Tensor shared = shared_area(a, b);
  return share_of(shared, a.area() + b.area() - shared);
}

}  // namespace tegula::extras
