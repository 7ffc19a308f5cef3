// Masks for instruction sets that have no mask registers.
#pragma once

#include "types.h"

namespace tegula::simd {

// Each lane is all ones or all zeros.
struct Mask {
  I32::Native bits;
};

namespace detail {

// Half of a mask, stretched over 64-bit lanes.
template <int Start, int... I>
TEGULA_INLINE auto stretch(Mask mask, Indices<I...>) {
  return (Native<int64_t>)__builtin_shufflevector(mask.bits, mask.bits, (Start + I / 2)...);
}
TEGULA_INLINE Native<int64_t> low_half(Mask mask) { return stretch<0>(mask, IndicesOf<float>{}); }
TEGULA_INLINE Native<int64_t> high_half(Mask mask) {
  return stretch<kLanes / 2>(mask, IndicesOf<float>{});
}

// The elements of `a` where `mask` is set, else those of `b`.
template <class E, class M>
TEGULA_INLINE auto blend(M mask, Vector<E> a, Vector<E> b) {
#ifdef TEGULA_AVX2
  return Vector<E>{mask < 0 ? a.v : b.v};  // vblendv tests just the sign.
#else
  return Vector<E>{(Native<E>)((mask & (M)a.v) | (~mask & (M)b.v))};
#endif
}

}  // namespace detail

#define TEGULA_COMPARISON(name, op)                                     \
  template <class E>                                                    \
  TEGULA_INLINE auto name(Vector<E> a, Vector<E> b) {                   \
    return Mask{a.v op b.v};                                            \
  }                                                                     \
  template <class E>                                                    \
  TEGULA_INLINE auto name(Pair<E> a, Pair<E> b) {                       \
    const U64 wide{{(detail::Native<uint64_t>)(a.low.v op b.low.v)},    \
                   {(detail::Native<uint64_t>)(a.high.v op b.high.v)}}; \
    return Mask{(I32::Native)detail::narrow(wide).v};                   \
  }
TEGULA_COMPARISON(eq, ==)
TEGULA_COMPARISON(ne, !=)
TEGULA_COMPARISON(lt, <)
TEGULA_COMPARISON(le, <=)
#undef TEGULA_COMPARISON

TEGULA_INLINE Mask bit_and(Mask a, Mask b) { return {a.bits & b.bits}; }
TEGULA_INLINE Mask bit_or(Mask a, Mask b) { return {a.bits | b.bits}; }
TEGULA_INLINE Mask bit_xor(Mask a, Mask b) { return {a.bits ^ b.bits}; }
TEGULA_INLINE Mask bit_not(Mask a) { return {~a.bits}; }
TEGULA_INLINE Mask splat(Bool value) { return {detail::broadcast(value.bits ? -1 : 0).v}; }

// Lanes first <= i < last.
TEGULA_INLINE Mask lanes_between(int64_t first, int64_t last) {
  const I32::Native lane = detail::lane_numbers<int32_t>();
  return {(lane > detail::clamp_lane(first) - 1) & (lane < detail::clamp_lane(last))};
}

template <class E>
TEGULA_INLINE auto select(Mask mask, Vector<E> a, Vector<E> b) {
  return detail::blend(mask.bits, a, b);
}
template <class E>
TEGULA_INLINE auto select(Mask mask, Pair<E> a, Pair<E> b) {
  return Pair<E>{detail::blend(detail::low_half(mask), a.low, b.low),
                 detail::blend(detail::high_half(mask), a.high, b.high)};
}

}  // namespace tegula::simd
