// The functions that precision="fast" makes cheaper. The rest, and all of f64, have one form.
#pragma once

#include <numbers>

#include "ops/common.h"

namespace tegula::ops {

inline bool is_fast(const Formula& x, Precision precision) {
  return precision == Precision::Fast && x.dtype() == float32;
}

/// Rounding the product costs at most 3.9e-6 of the result, and the fast power 3e-6.
inline Formula exponential(const Formula& x, Precision precision) {
  return is_fast(x, precision) ? (x * std::numbers::log2e).apply(Primitive::FastExp2)
                               : x.apply(Primitive::Exp);
}

inline Formula ratio(const Formula& x, const Formula& y, Precision precision) {
  return x.apply(is_fast(x, precision) ? Primitive::FastDivide : Primitive::Divide, y);
}

}  // namespace tegula::ops
