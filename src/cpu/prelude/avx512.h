// Primitives for AVX-512 (F, BW, DQ and VL). isa.h lists them.
#pragma once

#include "types.h"

namespace tegula::simd {

struct Mask {
  __mmask16 bits;
};

namespace detail {

template <class E>
TEGULA_INLINE auto raw(Vector<E> x) {
  return (__m512i)x.v;
}

TEGULA_INLINE __mmask8 low_half(Mask mask) { return static_cast<__mmask8>(mask.bits); }
TEGULA_INLINE __mmask8 high_half(Mask mask) { return static_cast<__mmask8>(mask.bits >> 8); }

template <int OnFloats, int OnIntegers, class E>
TEGULA_INLINE auto compare(Vector<E> a, Vector<E> b) {
  if constexpr (kIsFloat<E>) {
    if constexpr (sizeof(E) == 4) return _mm512_cmp_ps_mask(a.v, b.v, OnFloats);
    if constexpr (sizeof(E) == 8) return _mm512_cmp_pd_mask(a.v, b.v, OnFloats);
  } else if constexpr (kIsSigned<E>) {
    if constexpr (sizeof(E) == 4) return _mm512_cmp_epi32_mask(raw(a), raw(b), OnIntegers);
    if constexpr (sizeof(E) == 8) return _mm512_cmp_epi64_mask(raw(a), raw(b), OnIntegers);
  } else {
    if constexpr (sizeof(E) == 4) return _mm512_cmp_epu32_mask(raw(a), raw(b), OnIntegers);
    if constexpr (sizeof(E) == 8) return _mm512_cmp_epu64_mask(raw(a), raw(b), OnIntegers);
  }
}
template <int OnFloats, int OnIntegers, class E>
TEGULA_INLINE auto compare(Pair<E> a, Pair<E> b) {
  return _mm512_kunpackb(compare<OnFloats, OnIntegers>(a.high, b.high),
                         compare<OnFloats, OnIntegers>(a.low, b.low));
}

}  // namespace detail

#define TEGULA_COMPARISON(name, on_floats, on_integers)         \
  template <template <class> class V, class E>                  \
  TEGULA_INLINE auto name(V<E> a, V<E> b) {                     \
    return Mask{detail::compare<on_floats, on_integers>(a, b)}; \
  }
TEGULA_COMPARISON(eq, _CMP_EQ_OQ, _MM_CMPINT_EQ)
TEGULA_COMPARISON(ne, _CMP_NEQ_UQ, _MM_CMPINT_NE)
TEGULA_COMPARISON(lt, _CMP_LT_OQ, _MM_CMPINT_LT)
TEGULA_COMPARISON(le, _CMP_LE_OQ, _MM_CMPINT_LE)
#undef TEGULA_COMPARISON

TEGULA_INLINE Mask bit_and(Mask a, Mask b) { return {_kand_mask16(a.bits, b.bits)}; }
TEGULA_INLINE Mask bit_or(Mask a, Mask b) { return {_kor_mask16(a.bits, b.bits)}; }
TEGULA_INLINE Mask bit_xor(Mask a, Mask b) { return {_kxor_mask16(a.bits, b.bits)}; }
TEGULA_INLINE Mask bit_not(Mask a) { return {_knot_mask16(a.bits)}; }
TEGULA_INLINE bool any(Mask mask) { return mask.bits != 0; }
TEGULA_INLINE Mask splat(Bool value) { return {static_cast<__mmask16>(value.bits ? 0xffff : 0)}; }

// Lanes first <= i < last.
TEGULA_INLINE Mask lanes_between(int64_t first, int64_t last) {
  return {static_cast<__mmask16>((~0u << detail::clamp_lane(first)) &
                                 ~(~0u << detail::clamp_lane(last)))};
}

// These are masked moves, which compilers fold into the instruction that computes `a`.
TEGULA_INLINE F32 select(Mask mask, F32 a, F32 b) {
  return {_mm512_mask_mov_ps(b.v, mask.bits, a.v)};
}
template <class E>
TEGULA_INLINE auto select(Mask mask, Vector<E> a, Vector<E> b) {
  using namespace detail;
  return Vector<E>{(Native<E>)_mm512_mask_mov_epi32(raw(b), mask.bits, raw(a))};
}
template <class E>
TEGULA_INLINE auto select(Mask mask, Pair<E> a, Pair<E> b) {
  using namespace detail;
  return Pair<E>{{(Native<E>)_mm512_mask_mov_epi64(raw(b.low), low_half(mask), raw(a.low))},
                 {(Native<E>)_mm512_mask_mov_epi64(raw(b.high), high_half(mask), raw(a.high))}};
}

TEGULA_INLINE F32 sqrt(F32 x) { return {_mm512_sqrt_ps(x.v)}; }
TEGULA_INLINE Vector<double> sqrt(Vector<double> x) { return {_mm512_sqrt_pd(x.v)}; }
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) { return {_mm512_fmadd_ps(a.v, b.v, c.v)}; }
TEGULA_INLINE Vector<double> fma(Vector<double> a, Vector<double> b, Vector<double> c) {
  return {_mm512_fmadd_pd(a.v, b.v, c.v)};
}

#define TEGULA_ROUNDING(name, mode)                                 \
  TEGULA_INLINE F32 name(F32 x) {                                   \
    return {_mm512_roundscale_ps(x.v, (mode) | _MM_FROUND_NO_EXC)}; \
  }                                                                 \
  TEGULA_INLINE Vector<double> name(Vector<double> x) {             \
    return {_mm512_roundscale_pd(x.v, (mode) | _MM_FROUND_NO_EXC)}; \
  }
TEGULA_ROUNDING(floor, _MM_FROUND_TO_NEG_INF)
TEGULA_ROUNDING(ceil, _MM_FROUND_TO_POS_INF)
TEGULA_ROUNDING(trunc, _MM_FROUND_TO_ZERO)
TEGULA_ROUNDING(rint, _MM_FROUND_TO_NEAREST_INT)
#undef TEGULA_ROUNDING

// The NaN test looks only at `a`, so an accumulator passed as `b` waits for one instruction.
#define TEGULA_EXTREMUM(name, primitive, op)                                                 \
  TEGULA_INLINE F32 name(F32 a, F32 b) {                                                     \
    return {_mm512_mask_##op##_ps(a.v, _mm512_cmp_ps_mask(a.v, a.v, _CMP_ORD_Q), a.v, b.v)}; \
  }                                                                                          \
  TEGULA_INLINE Vector<double> name(Vector<double> a, Vector<double> b) {                    \
    return {_mm512_mask_##op##_pd(a.v, _mm512_cmp_pd_mask(a.v, a.v, _CMP_ORD_Q), a.v, b.v)}; \
  }                                                                                          \
  namespace detail {                                                                         \
  TEGULA_INLINE F32 primitive(F32 a, F32 b) { return {_mm512_##op##_ps(a.v, b.v)}; }         \
  TEGULA_INLINE Vector<double> primitive(Vector<double> a, Vector<double> b) {               \
    return {_mm512_##op##_pd(a.v, b.v)};                                                     \
  }                                                                                          \
  }
TEGULA_EXTREMUM(maximum, larger, max)
TEGULA_EXTREMUM(minimum, smaller, min)
#undef TEGULA_EXTREMUM

namespace detail {

template <class E>
TEGULA_INLINE auto multiply_add(Vector<E> a, Vector<E> b, Vector<E> c) {
  return fma(a, b, c);
}

TEGULA_INLINE I32 widen(U8 x) { return {(I32::Native)_mm512_cvtepu8_epi32((__m128i)x.v)}; }
TEGULA_INLINE I32 widen(U16 x) { return {(I32::Native)_mm512_cvtepu16_epi32((__m256i)x.v)}; }
TEGULA_INLINE I32 widen(Vector<int8_t> x) {
  return {(I32::Native)_mm512_cvtepi8_epi32((__m128i)x.v)};
}
TEGULA_INLINE I32 widen(Vector<int16_t> x) {
  return {(I32::Native)_mm512_cvtepi16_epi32((__m256i)x.v)};
}
TEGULA_INLINE I64 widen(I32 x) {
  return {{(Native<int64_t>)_mm512_cvtepi32_epi64(_mm512_castsi512_si256(raw(x)))},
          {(Native<int64_t>)_mm512_cvtepi32_epi64(_mm512_extracti64x4_epi64(raw(x), 1))}};
}
TEGULA_INLINE U64 widen(U32 x) {
  return {{(Native<uint64_t>)_mm512_cvtepu32_epi64(_mm512_castsi512_si256(raw(x)))},
          {(Native<uint64_t>)_mm512_cvtepu32_epi64(_mm512_extracti64x4_epi64(raw(x), 1))}};
}
// One permutation in place of a widening and a shift: 4% of a bf16 norm on Zen 4.
TEGULA_INLINE U32 widen_to_high_halves(U16 x) {
  const auto sources =
      (__m512i)(U32::Native{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16);
  return {(U32::Native)_mm512_maskz_permutexvar_epi16(0xaaaaaaaa, sources,
                                                      _mm512_castsi256_si512((__m256i)x.v))};
}
TEGULA_INLINE F64 widen(F32 x) {
  return {{_mm512_cvtps_pd(_mm512_castps512_ps256(x.v))},
          {_mm512_cvtps_pd(_mm512_extractf32x8_ps(x.v, 1))}};
}
TEGULA_INLINE F32 widen(F16 x) { return {_mm512_cvtph_ps((__m256i)x.bits.v)}; }

TEGULA_INLINE U8 narrow_to_8(U32 x) { return {(U8::Native)_mm512_cvtepi32_epi8(raw(x))}; }
TEGULA_INLINE U16 narrow_to_16(U32 x) { return {(U16::Native)_mm512_cvtepi32_epi16(raw(x))}; }
TEGULA_INLINE U16 narrow_high_halves(U32 x) {
  const __m512i odd_words = _mm512_setr_epi64(0x0007000500030001, 0x000f000d000b0009,
                                              0x0017001500130011, 0x001f001d001b0019, 0, 0, 0, 0);
  return {(U16::Native)_mm512_castsi512_si256(_mm512_permutexvar_epi16(odd_words, raw(x)))};
}
TEGULA_INLINE F32 narrow(F64 x) {
  return {_mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(x.low.v)),
                             _mm512_cvtpd_ps(x.high.v), 1)};
}
TEGULA_INLINE F16 narrow(F32 x) {
  return {{(U16::Native)_mm512_cvtps_ph(x.v, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC)}};
}

template <class E>
TEGULA_INLINE auto to_double(Vector<E> x) {
  return Vector<double>{__builtin_convertvector(x.v, Native<double>)};
}
TEGULA_INLINE I32 round_to_int(F32 x) { return {(I32::Native)_mm512_cvtps_epi32(x.v)}; }

template <class E>
constexpr bool kHasMaskedAccess = true;

TEGULA_INLINE U8 read_part(const uint8_t* p, Mask mask) {
  return {(U8::Native)_mm_maskz_loadu_epi8(mask.bits, p)};
}
TEGULA_INLINE U16 read_part(const uint16_t* p, Mask mask) {
  return {(U16::Native)_mm256_maskz_loadu_epi16(mask.bits, p)};
}
TEGULA_INLINE U32 read_part(const uint32_t* p, Mask mask) {
  return {(U32::Native)_mm512_maskz_loadu_epi32(mask.bits, p)};
}
TEGULA_INLINE U64 read_part(const uint64_t* p, Mask mask) {
  const void* high = lane_address<uint64_t>(p, kLanes / 2);
  return {{(Native<uint64_t>)_mm512_maskz_loadu_epi64(low_half(mask), p)},
          {(Native<uint64_t>)_mm512_maskz_loadu_epi64(high_half(mask), high)}};
}

TEGULA_INLINE void write_part(void* p, U8 x, Mask mask) {
  _mm_mask_storeu_epi8(p, mask.bits, (__m128i)x.v);
}
TEGULA_INLINE void write_part(void* p, U16 x, Mask mask) {
  _mm256_mask_storeu_epi16(p, mask.bits, (__m256i)x.v);
}
TEGULA_INLINE void write_part(void* p, U32 x, Mask mask) {
  _mm512_mask_storeu_epi32(p, mask.bits, raw(x));
}
TEGULA_INLINE void write_part(void* p, U64 x, Mask mask) {
  _mm512_mask_storeu_epi64(p, low_half(mask), raw(x.low));
  _mm512_mask_storeu_epi64(lane_address<uint64_t>(p, kLanes / 2), high_half(mask), raw(x.high));
}

}  // namespace detail
}  // namespace tegula::simd
