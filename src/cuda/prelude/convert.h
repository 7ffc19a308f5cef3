// Conversions between register types.
#pragma once

#include "elementwise.h"
#include "types.h"

namespace tegula::simt {

// Any pair among F32, F64, I32, U32, I64 and U64, and F32 to or from F16 and BF16. Integers wrap
// into integers. A float result is rounded once, to nearest even. Floats truncate and saturate
// into integers, and NaN gives 0.
template <class To, class From>
TEGULA_DEVICE To convert(From x) {
  if constexpr (detail::kIsFloat<From> && !detail::kIsFloat<To>) {
    To result;
    ptx::truncate(x, result);
    return (sizeof(From) == 4 && sizeof(To) == 4) || x == x ? result : 0;
  } else {
    return To(x);
  }
}
template <>
TEGULA_DEVICE F32 convert<F32>(F16 x) {
  return ptx::half_to_float(x.bits);
}
template <>
TEGULA_DEVICE F16 convert<F16>(F32 x) {
  return {ptx::float_to_half(x)};
}
template <>
TEGULA_DEVICE F32 convert<F32>(BF16 x) {
  return detail::as<F32>(x.bits);
}
template <>
TEGULA_DEVICE BF16 convert<BF16>(F32 x) {
  return {ptx::float_to_high_bfloat(x)};
}

// Between types of one width, and I32 to or from F16 and BF16, whose bits are the I32's low half.
template <class To, class From>
TEGULA_DEVICE To bitcast(From x) {
  return detail::as<To>(x);
}
template <>
TEGULA_DEVICE I32 bitcast<I32>(F16 x) {
  return x.bits;
}
template <>
TEGULA_DEVICE F16 bitcast<F16>(I32 x) {
  return {uint16_t(x)};
}
template <>
TEGULA_DEVICE I32 bitcast<I32>(BF16 x) {
  return I32(x.bits >> 16);
}
template <>
TEGULA_DEVICE BF16 bitcast<BF16>(I32 x) {
  return {U32(x) << 16};
}

// Keeps the low bits that fit T, an 8- or 16-bit integer, and extends them as T would.
template <class T>
TEGULA_DEVICE I32 wrap(I32 x) {
  return T(x);
}

// Rounds to nearest even within low..high, which includes 0. NaN gives 0.
TEGULA_DEVICE I32 round_clamp(F32 x, I32 low, I32 high) {
  return minimum(maximum(ptx::round_to_int(x), low), high);
}

// The codes, rounded to nearest even and saturated.
TEGULA_DEVICE I32 to_float8_e4m3fn(F32 x) { return ptx::float_to_fp8<true>(x); }
TEGULA_DEVICE I32 to_float8_e5m2(F32 x) { return x == x ? ptx::float_to_fp8<false>(x) : 0x7e; }

TEGULA_DEVICE F32 from_float8_e4m3fn(I32 code) {
  return ptx::half_to_float(ptx::e4m3_to_half(code));
}
TEGULA_DEVICE F32 from_float8_e5m2(I32 code) { return ptx::half_to_float(uint16_t(code << 8)); }

// The `value` of the lane whose number differs by `distance` bitwise. The whole warp must call it.
template <class T>
TEGULA_DEVICE T shuffle_xor(T value, int distance) {
  const auto bits = bitcast<detail::Bits<T>>(value);
  detail::Bits<T> other = ptx::shuffle_xor(U32(bits), distance);
  if constexpr (sizeof(T) == 8) other |= U64(ptx::shuffle_xor(U32(bits >> 32), distance)) << 32;
  return bitcast<T>(other);
}

}  // namespace tegula::simt
