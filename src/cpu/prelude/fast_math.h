// What precision="fast" runs. Subnormals, infinities and NaN keep their meaning.
#pragma once

#include "inline_math.h"

namespace tegula::simd {

namespace detail {

// 2^f for 0 <= f <= 1, within 2.9e-6, and exact at 0.
TEGULA_INLINE F32 exp2_of_fraction(F32 f) {
  return polynomial(f, 1.0f, 0.69304484f, 0.24128021f, 0.052242473f, 0.013426686f);
}

}  // namespace detail

// As in `exp`, what is far below zero takes no arithmetic that underflows.
TEGULA_INLINE F32 fast_exp2(F32 x) {
  using namespace detail;
#ifdef TEGULA_AVX512
  // The fraction of an infinity is 0, and the scaling rounds its exponent down by itself.
  const F32 fraction{_mm512_reduce_ps(x.v, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  const __mmask16 nonzero = _mm512_cmp_ps_mask(x.v, splat(-150.0f).v, _CMP_NLT_UQ);
  return {_mm512_maskz_scalef_ps(nonzero, exp2_of_fraction(fraction).v, x.v)};
#else
  const F32 capped = select(lt(x, splat(-150.0f)), splat(-254.0f), smaller(splat(128.0f), x));
  const F32 whole = floor(capped);
  const U32 biased = as<uint32_t>(add(whole, splat(0x1.8p23f + 254))), half{biased.v >> 1};
  return mul(mul(exp2_of_fraction(sub(capped, whole)), power_of_two(half)),
             power_of_two(sub(biased, half)));
#endif
}

// An estimate and one step of Newton's, which is of no use at 0 and infinity.
TEGULA_INLINE F32 fast_rsqrt(F32 x) {
  using namespace detail;
#ifdef TEGULA_GENERIC
  return divide(splat(1.0f), sqrt(x));
#else
#ifdef TEGULA_AVX512
  const F32 estimate{_mm512_rsqrt14_ps(x.v)};
#else
  // This one takes subnormals for zero.
  const F32 scale = select(lt(x, splat(0x1p-126f)), splat(0x1p12f), splat(1.0f));
  const F32 estimate = mul(F32{_mm256_rsqrt_ps(mul(x, mul(scale, scale)).v)}, scale);
#endif
  const F32 error = multiply_add(neg(mul(x, estimate)), estimate, splat(1.0f));
  return select(eq(error, error), multiply_add(mul(estimate, splat(0.5f)), error, estimate),
                estimate);
#endif
}

// The divider works beside the other units, and an estimate that covered all floats is no faster.
TEGULA_INLINE F32 fast_divide(F32 a, F32 b) { return divide(a, b); }
TEGULA_INLINE F32 fast_sqrt(F32 x) { return sqrt(x); }

}  // namespace tegula::simd
