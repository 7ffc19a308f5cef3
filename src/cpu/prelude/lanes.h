// Making registers from scalars, and moving values between lanes.
#pragma once

#include "isa.h"

namespace tegula::simd {

TEGULA_INLINE F32 splat(float value) { return detail::broadcast(value); }
TEGULA_INLINE I32 splat(int32_t value) { return detail::broadcast(value); }
TEGULA_INLINE U32 splat(uint32_t value) { return detail::broadcast(value); }
TEGULA_INLINE I32 splat(int8_t value) { return splat(int32_t{value}); }
TEGULA_INLINE I32 splat(uint8_t value) { return splat(int32_t{value}); }
TEGULA_INLINE I32 splat(int16_t value) { return splat(int32_t{value}); }
TEGULA_INLINE I32 splat(uint16_t value) { return splat(int32_t{value}); }
TEGULA_INLINE F16 splat(Half value) { return {detail::broadcast(value.bits)}; }
TEGULA_INLINE BF16 splat(BFloat value) { return {splat(uint32_t{value.bits} << 16)}; }
TEGULA_INLINE F64 splat(double value) {
  return {detail::broadcast(value), detail::broadcast(value)};
}
TEGULA_INLINE I64 splat(int64_t value) {
  return {detail::broadcast(value), detail::broadcast(value)};
}
TEGULA_INLINE U64 splat(uint64_t value) {
  return {detail::broadcast(value), detail::broadcast(value)};
}

// Lane i is base + i * step, wrapping.
TEGULA_INLINE I64 ramp(int64_t base, int64_t step) {
  const auto low = detail::lane_numbers<uint64_t>() * uint64_t(step) + uint64_t(base);
  return detail::as<int64_t>(U64{{low}, {low + uint64_t(step) * (kLanes / 2)}});
}

template <class E>
TEGULA_INLINE E first_lane(Vector<E> x) {
  return x.v[0];
}
template <class E>
TEGULA_INLINE E first_lane(Pair<E> x) {
  return x.low.v[0];
}

namespace detail {

template <int Flip, class E, int... I>
TEGULA_INLINE auto flip_lane_bits(Vector<E> x, Indices<I...>) {
  return Vector<E>{__builtin_shufflevector(x.v, x.v, (I ^ Flip)...)};
}

template <class E>
TEGULA_INLINE auto reverse(Vector<E> x) {
  return flip_lane_bits<Vector<E>::kSize - 1>(x, IndicesOf<E>{});
}
template <class E>
TEGULA_INLINE auto reverse(Pair<E> x) {
  return Pair<E>{reverse(x.high), reverse(x.low)};
}

}  // namespace detail

// Lane i takes lane i ^ Distance, where Distance is a power of two below kLanes.
template <int Distance, class E>
TEGULA_INLINE auto swap_lanes(Vector<E> x) {
  return detail::flip_lane_bits<Distance>(x, detail::IndicesOf<E>{});
}
template <int Distance, class E>
TEGULA_INLINE auto swap_lanes(Pair<E> x) {
  if constexpr (Distance == kLanes / 2) {
    return Pair<E>{x.high, x.low};
  } else {
    return Pair<E>{swap_lanes<Distance>(x.low), swap_lanes<Distance>(x.high)};
  }
}

}  // namespace tegula::simd
