// Exact and correctly rounded elementwise operations. Each is written for one machine register and
// then applied to both halves of a Pair.
//
// Templates here return `auto`, so that those which the prelude itself uses are instantiated in
// the precompiled header. g++ would otherwise defer them to the end of every kernel.
#pragma once

#include "isa.h"
#include "lanes.h"

namespace tegula::simd {

namespace detail {

// Signed integers do their arithmetic as unsigned ones, for which wrapping is defined.
template <class E>
TEGULA_INLINE auto wrapping(Vector<E> x) {
  if constexpr (kIsFloat<E>) {
    return x.v;
  } else {
    return (Native<Bits<E>>)x.v;
  }
}

template <class E>
constexpr Bits<E> kSignBit = Bits<E>{1} << (8 * sizeof(E) - 1);

template <class E>
TEGULA_INLINE auto bits_of(Vector<E> x) {
  return (Native<Bits<E>>)x.v;
}

template <class E>
TEGULA_INLINE auto shift_count(Vector<E> count) {
  return count.v & E{8 * sizeof(E) - 1};
}

// Applies a scalar function to each lane.
template <class E>
TEGULA_OUTLINE Vector<E> each_lane(E (*function)(E), Vector<E> x) {
#pragma GCC unroll 1
  for (int i = 0; i < Vector<E>::kSize; ++i) x.v[i] = function(x.v[i]);
  return x;
}
template <class E>
TEGULA_OUTLINE Vector<E> each_lane(E (*function)(E, E), Vector<E> a, Vector<E> b) {
#pragma GCC unroll 1
  for (int i = 0; i < Vector<E>::kSize; ++i) a.v[i] = function(a.v[i], b.v[i]);
  return a;
}

template <class E>
static E scalar_quotient(E a, E b) {
  if (b == 0) return 0;
  if (kIsSigned<E> && b == E(-1)) return E(-Bits<E>(a));
  return a / b;
}

template <class E>
static E scalar_gcd(E a, E b) {
  Bits<E> x = a > 0 || !kIsSigned<E> ? Bits<E>(a) : -Bits<E>(a);
  Bits<E> y = b > 0 || !kIsSigned<E> ? Bits<E>(b) : -Bits<E>(b);
  while (y != 0) {
    const Bits<E> rest = x % y;
    x = y;
    y = rest;
  }
  return E(x);
}

}  // namespace detail

template <class E>
TEGULA_INLINE auto add(Vector<E> a, Vector<E> b) {
  return Vector<E>{(detail::Native<E>)(detail::wrapping(a) + detail::wrapping(b))};
}
template <class E>
TEGULA_INLINE auto sub(Vector<E> a, Vector<E> b) {
  return Vector<E>{(detail::Native<E>)(detail::wrapping(a) - detail::wrapping(b))};
}
template <class E>
TEGULA_INLINE auto mul(Vector<E> a, Vector<E> b) {
  return Vector<E>{(detail::Native<E>)(detail::wrapping(a) * detail::wrapping(b))};
}
template <class E>
TEGULA_INLINE auto neg(Vector<E> x) {
  return Vector<E>{(detail::Native<E>)-detail::wrapping(x)};
}
template <class E>
TEGULA_INLINE auto abs(Vector<E> x) {
  if constexpr (detail::kIsFloat<E>) {
    return Vector<E>{(detail::Native<E>)(detail::bits_of(x) & ~detail::kSignBit<E>)};
  } else if constexpr (detail::kIsSigned<E>) {
    return Vector<E>{x.v < 0 ? neg(x).v : x.v};
  } else {
    return x;
  }
}

// On floats, exactly (a > b || a != a) ? a : b. So NaN propagates, and b wins a tie of zeros.
template <class E>
TEGULA_INLINE auto maximum(Vector<E> a, Vector<E> b) {
  if constexpr (detail::kIsFloat<E>) {
    return Vector<E>{a.v != a.v ? a.v : detail::larger(a, b).v};
  } else {
    return Vector<E>{a.v > b.v ? a.v : b.v};
  }
}
// On floats, exactly (a < b || a != a) ? a : b.
template <class E>
TEGULA_INLINE auto minimum(Vector<E> a, Vector<E> b) {
  if constexpr (detail::kIsFloat<E>) {
    return Vector<E>{a.v != a.v ? a.v : detail::smaller(a, b).v};
  } else {
    return Vector<E>{a.v < b.v ? a.v : b.v};
  }
}

TEGULA_INLINE Mask select(Mask mask, Mask a, Mask b) {
  return bit_or(bit_and(mask, a), bit_and(bit_not(mask), b));
}
TEGULA_INLINE BF16 select(Mask mask, BF16 a, BF16 b) { return {select(mask, a.bits, b.bits)}; }
TEGULA_INLINE F16 select(Mask mask, F16 a, F16 b) {
#ifdef TEGULA_AVX512
  return {{(detail::U16::Native)_mm256_mask_mov_epi16((__m256i)b.bits.v, mask.bits,
                                                      (__m256i)a.bits.v)}};
#else
  const auto chosen = detail::narrow_to_16({(U32::Native)mask.bits}).v;
  return {{(chosen & a.bits.v) | (~chosen & b.bits.v)}};
#endif
}

// Floats only.

template <class E>
TEGULA_INLINE auto divide(Vector<E> a, Vector<E> b) {
  return Vector<E>{a.v / b.v};
}
template <class E>
TEGULA_INLINE auto copysign(Vector<E> size, Vector<E> sign) {
  using namespace detail;
  return Vector<E>{(Native<E>)((bits_of(size) & ~kSignBit<E>) | (bits_of(sign) & kSignBit<E>))};
}

// Integers only.

template <class E>
TEGULA_INLINE auto bit_and(Vector<E> a, Vector<E> b) {
  return Vector<E>{a.v & b.v};
}
template <class E>
TEGULA_INLINE auto bit_or(Vector<E> a, Vector<E> b) {
  return Vector<E>{a.v | b.v};
}
template <class E>
TEGULA_INLINE auto bit_xor(Vector<E> a, Vector<E> b) {
  return Vector<E>{a.v ^ b.v};
}
template <class E>
TEGULA_INLINE auto bit_not(Vector<E> x) {
  return Vector<E>{~x.v};
}

// Counts are taken modulo the bit width.
template <class E>
TEGULA_INLINE auto shift_left(Vector<E> x, Vector<E> count) {
  using namespace detail;
  return Vector<E>{(Native<E>)(bits_of(x) << (Native<Bits<E>>)shift_count(count))};
}
template <class E>
TEGULA_INLINE auto shift_right(Vector<E> x, Vector<E> count) {
  return Vector<E>{x.v >> detail::shift_count(count)};
}

// Truncating and total: x / 0 is 0, and MIN / -1 is MIN. convert.h has the 32-bit case.
template <class E>
TEGULA_INLINE auto quotient(Pair<E> a, Pair<E> b) {
  return Pair<E>{detail::each_lane(detail::scalar_quotient<E>, a.low, b.low),
                 detail::each_lane(detail::scalar_quotient<E>, a.high, b.high)};
}

// Of the magnitudes taken as unsigned, so the result wraps at MIN.
template <class E>
TEGULA_INLINE auto gcd(Vector<E> a, Vector<E> b) {
  return detail::each_lane(detail::scalar_gcd<E>, a, b);
}

#define TEGULA_UNARY_ON_PAIRS(name)            \
  template <class E>                           \
  TEGULA_INLINE auto name(Pair<E> x) {         \
    return Pair<E>{name(x.low), name(x.high)}; \
  }
#define TEGULA_BINARY_ON_PAIRS(name)                          \
  template <class E>                                          \
  TEGULA_INLINE auto name(Pair<E> a, Pair<E> b) {             \
    return Pair<E>{name(a.low, b.low), name(a.high, b.high)}; \
  }
TEGULA_UNARY_ON_PAIRS(neg)
TEGULA_UNARY_ON_PAIRS(abs)
TEGULA_UNARY_ON_PAIRS(sqrt)
TEGULA_UNARY_ON_PAIRS(floor)
TEGULA_UNARY_ON_PAIRS(ceil)
TEGULA_UNARY_ON_PAIRS(trunc)
TEGULA_UNARY_ON_PAIRS(rint)
TEGULA_UNARY_ON_PAIRS(bit_not)
TEGULA_BINARY_ON_PAIRS(add)
TEGULA_BINARY_ON_PAIRS(sub)
TEGULA_BINARY_ON_PAIRS(mul)
TEGULA_BINARY_ON_PAIRS(maximum)
TEGULA_BINARY_ON_PAIRS(minimum)
TEGULA_BINARY_ON_PAIRS(divide)
TEGULA_BINARY_ON_PAIRS(copysign)
TEGULA_BINARY_ON_PAIRS(bit_and)
TEGULA_BINARY_ON_PAIRS(bit_or)
TEGULA_BINARY_ON_PAIRS(bit_xor)
TEGULA_BINARY_ON_PAIRS(shift_left)
TEGULA_BINARY_ON_PAIRS(shift_right)
TEGULA_BINARY_ON_PAIRS(gcd)
#undef TEGULA_UNARY_ON_PAIRS
#undef TEGULA_BINARY_ON_PAIRS

TEGULA_INLINE F64 fma(F64 a, F64 b, F64 c) {
  return {fma(a.low, b.low, c.low), fma(a.high, b.high, c.high)};
}

// Wrapping, by repeated squaring. A negative exponent gives 0 unless the base is 1 or -1.
template <template <class> class V, class E>
  requires(!detail::kIsFloat<E>)
TEGULA_INLINE auto power(V<E> base, V<E> exponent) {
  const V<E> zero{}, one = splat(E{1});
  const Mask negative = lt(exponent, zero);
  V<E> result = select(bit_and(negative, ne(abs(base), one)), zero, one);
  exponent = select(negative, bit_and(exponent, one), exponent);
  for (; any(ne(exponent, zero)); exponent = shift_right(exponent, one)) {
    result = select(eq(bit_and(exponent, one), one), mul(result, base), result);
    base = mul(base, base);
  }
  return result;
}

}  // namespace tegula::simd
