// Conversions between register types.
#pragma once

#include "elementwise.h"
#include "isa.h"
#include "lanes.h"

namespace tegula::simd {

namespace detail {

// Overloads on the result type take this as their first argument.
template <class V>
struct To {};

template <class E>
constexpr E kHighest = E(kIsSigned<E> ? kSignBit<E> - 1 : ~Bits<E>{0});
template <class E>
constexpr E kLowest = E(kIsSigned<E> ? kSignBit<E> : 0);

// Truncates and saturates, between types of one width. NaN gives 0.
template <class Integer, class Float>
TEGULA_INLINE auto saturate(Vector<Float> x) {
  constexpr Float kPastHighest = Float(kHighest<Integer>);  // Rounds up to a power of two.
  const Vector<Float> raised = larger(x, broadcast(Float(kLowest<Integer>)));
  const auto inside =
      __builtin_convertvector(x.v < kPastHighest ? raised.v : Native<Float>{}, Native<Integer>);
  return Vector<Integer>{x.v >= kPastHighest ? broadcast(kHighest<Integer>).v : inside};
}

// The low 32 bits of a whole number below 2^51, which the addition leaves in the mantissa.
TEGULA_INLINE U32 low_bits_of_whole(F64 x) { return narrow(as<uint64_t>(add(x, splat(0x1.8p52)))); }

template <class E>
TEGULA_INLINE auto convert(To<F32>, Vector<E> x) {
  return F32{__builtin_convertvector(x.v, F32::Native)};
}

template <class E>
TEGULA_INLINE auto convert(To<F32>, Pair<E> x) {
  if constexpr (kIsFloat<E>) {
    return narrow(x);
  } else {
    // Going through f64 would round twice. Beyond 2^53, first fold the 11 bits that f64 may drop
    // into one sticky bit: the step to f64 is then exact, and f32 still sees which way to round.
    const Pair<E> low = splat(E{0x7ff});
    const Pair<E> sticky = bit_and(bit_or(x, add(bit_and(x, low), low)), bit_not(low));
    x = select(lt(as<uint64_t>(abs(x)), splat(uint64_t{1} << 53)), x, sticky);
    return narrow(F64{to_double(x.low), to_double(x.high)});
  }
}

template <class E>
TEGULA_INLINE auto convert(To<F64>, Vector<E> x) {
  if constexpr (kIsFloat<E>) {
    return widen(x);
  } else {
    // An unsigned 32-bit integer placed in the mantissa of 2^52 is added to it exactly.
    constexpr uint32_t kBias = kIsSigned<E> ? 0x80000000 : 0;
    const U64 placed = bit_or(widen(U32{bits_of(x) ^ kBias}), as<uint64_t>(splat(0x1p52)));
    return sub(as<double>(placed), splat(0x1p52 + kBias));
  }
}

template <class E>
TEGULA_INLINE auto convert(To<F64>, Pair<E> x) {
  if constexpr (kIsFloat<E>) {
    return x;
  } else {
    return F64{to_double(x.low), to_double(x.high)};
  }
}

template <class Integer, class E>
TEGULA_INLINE auto convert(To<Vector<Integer>>, Vector<E> x) {
  if constexpr (kIsFloat<E>) {
    return saturate<Integer>(x);
  } else {
    return as<Integer>(x);
  }
}

template <class Integer, class E>
TEGULA_INLINE auto convert(To<Vector<Integer>>, Pair<E> x) {
  if constexpr (kIsFloat<E>) {
    const auto low = broadcast(double{kLowest<Integer>});
    const auto high = broadcast(double{kHighest<Integer>});
    const F64 clamped{smaller(larger(x.low, low), high), smaller(larger(x.high, low), high)};
    return select(eq(x, x), as<Integer>(low_bits_of_whole(trunc(clamped))), Vector<Integer>{});
  } else {
    return as<Integer>(narrow(as<uint64_t>(x)));
  }
}

template <class Integer, class E>
TEGULA_INLINE auto convert(To<Pair<Integer>>, Pair<E> x) {
  if constexpr (kIsFloat<E>) {
    return Pair<Integer>{saturate<Integer>(x.low), saturate<Integer>(x.high)};
  } else {
    return as<Integer>(x);
  }
}

template <class Integer, class E>
TEGULA_INLINE auto convert(To<Pair<Integer>> to, Vector<E> x) {
  return convert(to, widen(x));
}

TEGULA_INLINE F32 convert(To<F32>, F16 x) { return widen(x); }
TEGULA_INLINE F16 convert(To<F16>, F32 x) { return narrow(x); }
TEGULA_INLINE F32 convert(To<F32>, BF16 x) { return as<float>(x.bits); }

// Adding just under half of the last kept bit, or exactly half if that bit is odd, rounds to
// nearest even. The carry could turn a NaN into infinity or zero, so NaN is replaced.
// vcvtneps2bf16 is no use here: it flushes subnormals.
template <bool HasShortNans = false>
TEGULA_INLINE U32 rounded_in_high_halves(F32 x) {
  const U32 bits = as<uint32_t>(x);
#ifdef TEGULA_AVX512
  const __mmask16 odd = _mm512_test_epi32_mask(raw(bits), raw(splat(0x10000u)));
  const __m512i even = HasShortNans ? raw(U32{bits.v + 0x7fff})
                                    : _mm512_mask_add_epi32(raw(splat(0x7fc00000u)), eq(x, x).bits,
                                                            raw(bits), raw(splat(0x7fffu)));
  return {(U32::Native)_mm512_mask_add_epi32(even, odd, even, raw(splat(1u)))};
#else
  const U32::Native rounded = bits.v + 0x7fff + ((bits.v >> 16) & 1);
  if constexpr (HasShortNans) return {rounded};
  return {rounded | (U32::Native)ne(x, x).bits};  // All ones is a NaN.
#endif
}

TEGULA_INLINE BF16 convert(To<BF16>, F32 x) { return {{rounded_in_high_halves(x).v & 0xffff0000}}; }

// Most such integers are codes of quantised numbers, which need no rounding. Where f32 would round
// first, the low byte is folded into one sticky bit.
TEGULA_INLINE BF16 convert(To<BF16> to, I32 x) {
  const auto exceeds = [&](uint32_t size) TEGULA_INLINE_LAMBDA {
    return lt(splat(2 * size), U32{bits_of(x) + size});
  };
  if (__builtin_expect(!any(exceeds(256)), true)) return {as<uint32_t>(convert(To<F32>{}, x))};
  const I32 sticky{(x.v | ((x.v & 0xff) + 0xff)) & ~0xff};
  return convert(to, convert(To<F32>{}, select(exceeds(1 << 24), sticky, x)));
}

template <template <class> class V, class Target, class E>
TEGULA_INLINE auto bitcast(To<V<Target>>, V<E> x) {
  return as<Target>(x);
}
TEGULA_INLINE I32 bitcast(To<I32>, F16 x) { return widen(x.bits); }
TEGULA_INLINE I32 bitcast(To<I32>, BF16 x) { return as<int32_t>(U32{x.bits.v >> 16}); }
TEGULA_INLINE F16 bitcast(To<F16>, I32 x) { return {narrow_to_16(as<uint32_t>(x))}; }
TEGULA_INLINE BF16 bitcast(To<BF16>, I32 x) { return {{bits_of(x) << 16}}; }

}  // namespace detail

// Any pair among F32, F64, I32, U32, I64 and U64, F32 to or from F16 and BF16, and I32 to BF16.
// Integers wrap into integers. A float result is rounded once, to nearest even. Floats truncate and
// saturate into integers, and NaN gives 0.
template <class Result, class V>
TEGULA_INLINE auto convert(V x) {
  return detail::convert(detail::To<Result>{}, x);
}

// As convert<BF16>. With HasShortNans, the low half of any NaN is zero, so none can carry. What
// IsStored may have any low half itself, since a store takes only the high one.
template <bool HasShortNans, bool IsStored>
TEGULA_INLINE BF16 to_bfloat(F32 x) {
  const U32 rounded = detail::rounded_in_high_halves<HasShortNans>(x);
  return {{IsStored ? rounded.v : rounded.v & 0xffff0000}};
}

// Between types of one width, and I32 to or from F16 and BF16, whose bits are the I32's low half.
template <class Result, class V>
TEGULA_INLINE auto bitcast(V x) {
  return detail::bitcast(detail::To<Result>{}, x);
}

// Keeps the low bits that fit T, an 8- or 16-bit integer, and extends them as T would.
template <class T>
TEGULA_INLINE auto wrap(I32 x) {
  constexpr int kUnused = 32 - 8 * sizeof(T);
  if constexpr (detail::kIsSigned<T>) {
    return I32{(I32::Native)(detail::bits_of(x) << kUnused) >> kUnused};
  } else {
    return I32{x.v & int32_t{~0u >> kUnused}};
  }
}

// Rounds to nearest even within low..high, which are integers below 2^22 in size. NaN gives 0.
TEGULA_INLINE I32 round_clamp(F32 x, float low, float high) {
  const F32 clamped = detail::smaller(detail::larger(x, splat(low)), splat(high));
  return select(eq(x, x), detail::round_to_int(clamped), I32{});
}

// Truncating and total: x / 0 is 0, and MIN / -1 is MIN. A quotient of 32-bit integers that is not
// whole differs from a whole number by at least 2^-32 of itself, so f64 cannot round it onto one.
template <class E>
TEGULA_INLINE auto quotient(Vector<E> a, Vector<E> b) {
  const U32 bits = detail::low_bits_of_whole(trunc(divide(convert<F64>(a), convert<F64>(b))));
  return select(ne(b, Vector<E>{}), detail::as<E>(bits), Vector<E>{});
}

}  // namespace tegula::simd
