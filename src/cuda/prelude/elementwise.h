// The exact primitives that need no library.
#pragma once

#include "types.h"

namespace tegula::simt {

namespace detail {

// Signed integers do their arithmetic as unsigned ones, for which wrapping is defined.
template <class T>
TEGULA_DEVICE auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else {
    return Bits<T>(x);
  }
}

template <class T>
TEGULA_DEVICE bool is_negative(T x) {
  return kIsSigned<T> && Bits<T>(x) >> (8 * sizeof(T) - 1) != 0;
}

template <class T>
TEGULA_DEVICE int shift_count(T count) {
  return int(count) & int(8 * sizeof(T) - 1);
}

}  // namespace detail

template <class T>
TEGULA_DEVICE T select(Mask mask, T a, T b) {
  return mask ? a : b;
}

template <class T>
TEGULA_DEVICE T add(T a, T b) {
  return T(detail::wrapping(a) + detail::wrapping(b));
}
template <class T>
TEGULA_DEVICE T sub(T a, T b) {
  return T(detail::wrapping(a) - detail::wrapping(b));
}
template <class T>
TEGULA_DEVICE T mul(T a, T b) {
  return T(detail::wrapping(a) * detail::wrapping(b));
}
template <class T>
TEGULA_DEVICE T neg(T x) {
  return T(-detail::wrapping(x));
}
template <class T>
TEGULA_DEVICE T abs(T x) {
  return detail::is_negative(x) ? neg(x) : x;
}
TEGULA_DEVICE F32 abs(F32 x) { return TEGULA_MATH(fabsf)(x); }
TEGULA_DEVICE F64 abs(F64 x) { return TEGULA_MATH(fabs)(x); }

// NaN propagates, and b wins a tie of zeros. The hardware's max.NaN would let +0 win instead.
template <class T>
TEGULA_DEVICE T maximum(T a, T b) {
  return a > b || a != a ? a : b;
}
template <class T>
TEGULA_DEVICE T minimum(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
TEGULA_DEVICE Mask eq(T a, T b) {
  return a == b;
}
template <class T>
TEGULA_DEVICE Mask ne(T a, T b) {
  return a != b;
}
template <class T>
TEGULA_DEVICE Mask lt(T a, T b) {
  return a < b;
}
template <class T>
TEGULA_DEVICE Mask le(T a, T b) {
  return a <= b;
}

// Floats only. Correctly rounded, as --prec-div is on by default.
template <class T>
TEGULA_DEVICE T divide(T a, T b) {
  return a / b;
}

// Integers and masks.

template <class T>
TEGULA_DEVICE T bit_and(T a, T b) {
  return a & b;
}
template <class T>
TEGULA_DEVICE T bit_or(T a, T b) {
  return a | b;
}
template <class T>
TEGULA_DEVICE T bit_xor(T a, T b) {
  return a ^ b;
}
template <class T>
TEGULA_DEVICE T bit_not(T x) {
  return ~x;
}
TEGULA_DEVICE Mask bit_not(Mask x) { return !x; }

// Integers only.

// Counts are taken modulo the bit width.
template <class T>
TEGULA_DEVICE T shift_left(T x, T count) {
  return T(detail::wrapping(x) << detail::shift_count(count));
}
template <class T>
TEGULA_DEVICE T shift_right(T x, T count) {
  return x >> detail::shift_count(count);
}

// Truncating and total: x / 0 is 0, and MIN / -1 is MIN.
template <class T>
TEGULA_DEVICE T quotient(T a, T b) {
  if (b == 0) return 0;
  return detail::kIsSigned<T> && b == T(-1) ? neg(a) : a / b;
}

// Of the magnitudes taken as unsigned, so the result wraps at MIN.
template <class T>
TEGULA_DEVICE_OUTLINE T gcd(T a, T b) {
  auto x = detail::wrapping(abs(a)), y = detail::wrapping(abs(b));
  while (y != 0) {
    const auto rest = x % y;
    x = y;
    y = rest;
  }
  return T(x);
}

// Wrapping, by repeated squaring. A negative exponent gives 0 unless the base is 1 or -1.
template <class T>
TEGULA_DEVICE T power(T base, T exponent) {
  if (detail::is_negative(exponent)) {
    if (abs(base) != 1) return 0;
    exponent &= 1;
  }
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base = mul(base, base)) {
    if ((exponent & 1) != 0) result = mul(result, base);
  }
  return result;
}

}  // namespace tegula::simt
