// Primitives for AVX2 with FMA and F16C. isa.h lists them.
#pragma once

#include "types.h"
#include "vector_mask.h"

namespace tegula::simd {

TEGULA_INLINE bool any(Mask mask) { return _mm256_movemask_ps((__m256)mask.bits) != 0; }

TEGULA_INLINE F32 sqrt(F32 x) { return {_mm256_sqrt_ps(x.v)}; }
TEGULA_INLINE Vector<double> sqrt(Vector<double> x) { return {_mm256_sqrt_pd(x.v)}; }
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) { return {_mm256_fmadd_ps(a.v, b.v, c.v)}; }
TEGULA_INLINE Vector<double> fma(Vector<double> a, Vector<double> b, Vector<double> c) {
  return {_mm256_fmadd_pd(a.v, b.v, c.v)};
}

#define TEGULA_ROUNDING(name, mode)                                                            \
  TEGULA_INLINE F32 name(F32 x) { return {_mm256_round_ps(x.v, (mode) | _MM_FROUND_NO_EXC)}; } \
  TEGULA_INLINE Vector<double> name(Vector<double> x) {                                        \
    return {_mm256_round_pd(x.v, (mode) | _MM_FROUND_NO_EXC)};                                 \
  }
TEGULA_ROUNDING(floor, _MM_FROUND_TO_NEG_INF)
TEGULA_ROUNDING(ceil, _MM_FROUND_TO_POS_INF)
TEGULA_ROUNDING(trunc, _MM_FROUND_TO_ZERO)
TEGULA_ROUNDING(rint, _MM_FROUND_TO_NEAREST_INT)
#undef TEGULA_ROUNDING

namespace detail {

TEGULA_INLINE F32 larger(F32 a, F32 b) { return {_mm256_max_ps(a.v, b.v)}; }
TEGULA_INLINE F32 smaller(F32 a, F32 b) { return {_mm256_min_ps(a.v, b.v)}; }
TEGULA_INLINE Vector<double> larger(Vector<double> a, Vector<double> b) {
  return {_mm256_max_pd(a.v, b.v)};
}
TEGULA_INLINE Vector<double> smaller(Vector<double> a, Vector<double> b) {
  return {_mm256_min_pd(a.v, b.v)};
}

template <class E>
TEGULA_INLINE auto multiply_add(Vector<E> a, Vector<E> b, Vector<E> c) {
  return fma(a, b, c);
}

template <class E>
TEGULA_INLINE auto raw(Vector<E> x) {
  if constexpr (sizeof(E) == 1) {
    return _mm_cvtsi64_si128((long long)x.v);
  } else if constexpr (sizeof(E) == 2) {
    return (__m128i)x.v;
  } else {
    return (__m256i)x.v;
  }
}

TEGULA_INLINE I32 widen(U8 x) { return {(I32::Native)_mm256_cvtepu8_epi32(raw(x))}; }
TEGULA_INLINE I32 widen(U16 x) { return {(I32::Native)_mm256_cvtepu16_epi32(raw(x))}; }
TEGULA_INLINE I32 widen(Vector<int8_t> x) { return {(I32::Native)_mm256_cvtepi8_epi32(raw(x))}; }
TEGULA_INLINE I32 widen(Vector<int16_t> x) { return {(I32::Native)_mm256_cvtepi16_epi32(raw(x))}; }
TEGULA_INLINE I64 widen(I32 x) {
  return {{(Native<int64_t>)_mm256_cvtepi32_epi64(_mm256_castsi256_si128(raw(x)))},
          {(Native<int64_t>)_mm256_cvtepi32_epi64(_mm256_extracti128_si256(raw(x), 1))}};
}
TEGULA_INLINE U64 widen(U32 x) {
  return {{(Native<uint64_t>)_mm256_cvtepu32_epi64(_mm256_castsi256_si128(raw(x)))},
          {(Native<uint64_t>)_mm256_cvtepu32_epi64(_mm256_extracti128_si256(raw(x), 1))}};
}
TEGULA_INLINE F64 widen(F32 x) {
  return {{_mm256_cvtps_pd(_mm256_castps256_ps128(x.v))},
          {_mm256_cvtps_pd(_mm256_extractf128_ps(x.v, 1))}};
}
TEGULA_INLINE F32 widen(F16 x) { return {_mm256_cvtph_ps(raw(x.bits))}; }

// Both halves of the register get all the words, which a load does by itself.
TEGULA_INLINE U32 widen_to_high_halves(U16 x) {
  const __m256i order = _mm256_setr_epi32(0x0100ffff, 0x0302ffff, 0x0504ffff, 0x0706ffff,
                                          0x0908ffff, 0x0b0affff, 0x0d0cffff, 0x0f0effff);
  return {(U32::Native)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(raw(x)), order)};
}

// A byte shuffle stays within each 128-bit half, so narrowing packs the halves and then joins them.
// `order` lists eight byte numbers, lowest first.
TEGULA_INLINE U16 pack_words(U32 x, long long order) {
  const __m256i halves = _mm256_shuffle_epi8(raw(x), _mm256_set1_epi64x(order));
  return {(U16::Native)_mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 0b1000))};
}
TEGULA_INLINE U16 narrow_to_16(U32 x) { return pack_words(x, 0x0d0c090805040100); }
TEGULA_INLINE U16 narrow_high_halves(U32 x) { return pack_words(x, 0x0f0e0b0a07060302); }
TEGULA_INLINE U8 narrow_to_8(U32 x) {
  const __m256i halves = _mm256_shuffle_epi8(raw(x), _mm256_set1_epi32(0x0c080400));
  const __m128i joined =
      _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
  return {(U8::Native)_mm_cvtsi128_si64(joined)};
}
TEGULA_INLINE F32 narrow(F64 x) {
  return {_mm256_set_m128(_mm256_cvtpd_ps(x.high.v), _mm256_cvtpd_ps(x.low.v))};
}
TEGULA_INLINE F16 narrow(F32 x) {
  return {{(U16::Native)_mm256_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT)}};
}

// There is no instruction for 64-bit integers. Each 32-bit half becomes the mantissa of a double
// with a fixed exponent; removing those offsets is exact, so only the last addition rounds.
template <class E>
TEGULA_INLINE auto to_double(Vector<E> x) {
  constexpr uint64_t kBias = kIsSigned<E> ? 0x80000000 : 0;
  const auto bits = (Native<uint64_t>)x.v;
  const auto low = (Native<double>)((bits & 0xffffffff) | 0x4330000000000000);      // + 2^52
  const auto high = (Native<double>)((bits >> 32) ^ (0x4530000000000000 | kBias));  // + 2^84
  return Vector<double>{(high - (0x1p84 + 0x1p32 * kBias + 0x1p52)) + low};
}
TEGULA_INLINE I32 round_to_int(F32 x) { return {(I32::Native)_mm256_cvtps_epi32(x.v)}; }

template <class E>
constexpr bool kHasMaskedAccess = sizeof(E) >= 4;

TEGULA_INLINE U32 read_part(const uint32_t* p, Mask mask) {
  return {(U32::Native)_mm256_maskload_epi32((const int*)p, (__m256i)mask.bits)};
}
TEGULA_INLINE U64 read_part(const uint64_t* p, Mask mask) {
  const auto* high = (const long long*)lane_address<uint64_t>(p, kLanes / 2);
  return {{(Native<uint64_t>)_mm256_maskload_epi64((const long long*)p, (__m256i)low_half(mask))},
          {(Native<uint64_t>)_mm256_maskload_epi64(high, (__m256i)high_half(mask))}};
}

// Lanes first <= i < last. Masks select pairs of words, so the two at the ends come on their own.
TEGULA_INLINE U16 read_words(const void* p, int first, int last) {
  if (first >= last) return U16{};
  using Words = Native<int16_t>;
  const Words lane = lane_numbers<int16_t>();
  const Words low = broadcast(int16_t(first)).v, high = broadcast(int16_t(last - 1)).v;
  const Words pairs = ((lane & ~1) >= low) & ((lane | 1) <= high);
  const auto word = [&](int at) {
    return broadcast(read<int16_t>(lane_address<int16_t>(p, at))).v;
  };
  return {(U16::Native)((Words)_mm_maskload_epi32((const int*)p, (__m128i)pairs) |
                        (word(first) & (lane == low)) | (word(last - 1) & (lane == high)))};
}

// The first `count` lanes, as a few plain stores: on Zen 3, a masked one takes as long as ten.
template <class B>
TEGULA_INLINE void write_first(void* p, Vector<B> x, int64_t count) {
  if (count == kLanes) return write(p, x.v);
  __m128i rest;
  if constexpr (sizeof(B) == 4) {
    rest = _mm256_castsi256_si128(raw(x));
  } else {
    rest = raw(x);
  }
  if (count & 4) {
    __builtin_memcpy(p, &rest, 4 * sizeof(B));
    if constexpr (sizeof(B) == 4) {
      rest = _mm256_extracti128_si256(raw(x), 1);
    } else {
      rest = _mm_bsrli_si128(rest, 4 * sizeof(B));
    }
  }
  if (count & 2) {
    __builtin_memcpy(lane_address<B>(p, count & 4), &rest, 2 * sizeof(B));
    rest = _mm_bsrli_si128(rest, 2 * sizeof(B));
  }
  if (count & 1) __builtin_memcpy(lane_address<B>(p, count & 6), &rest, sizeof(B));
}
TEGULA_INLINE void write_part(void* p, U64 x, Mask mask) {
  auto* high = (long long*)lane_address<uint64_t>(p, kLanes / 2);
  _mm256_maskstore_epi64((long long*)p, (__m256i)low_half(mask), raw(x.low));
  _mm256_maskstore_epi64(high, (__m256i)high_half(mask), raw(x.high));
}

}  // namespace detail
}  // namespace tegula::simd
