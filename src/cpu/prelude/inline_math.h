// The functions that activations and softmax spend their time in: exp, and F32 log, tanh and erf.
//
// Each F32 polynomial is a minimax fit for the relative error of the whole function, found by
// Lawson's reweighted least squares on Chebyshev points. Its coefficients were rounded to f32 one
// at a time from the lowest, refitting the rest after each.
//
// The F32 errors quoted are the largest over all 2^32 inputs, against the true result.
#pragma once

#include "convert.h"
#include "elementwise.h"
#include "lanes.h"

namespace tegula::simd {

namespace detail {

constexpr float kInfinity = __builtin_inff();

// ln 2 in two parts. The first has 15 bits, so its product with an exponent is exact.
constexpr float kLn2High = 0x1.62e4p-1f;
constexpr float kLn2Low = 0x1.7f7d1cp-20f;

// Horner's rule, with the constant coefficient first.
template <class E, class... Rest>
TEGULA_INLINE auto polynomial(Vector<E> x, E constant, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return broadcast(constant);
  } else {
    return multiply_add(polynomial(x, rest...), x, broadcast(constant));
  }
}

// x = n ln 2 + r, with n whole and |r| <= ln(2) / 2.
struct Reduced {
  F32 n, r;
  U32 biased;  // n + bias, in the low 9 bits.
};

// Adding 1.5 * 2^23 rounds to a whole number and leaves it in the low bits of the sum.
TEGULA_INLINE Reduced reduce_by_ln2(F32 x, int bias) {
  const F32 shift = splat(0x1.8p23f + static_cast<float>(bias));
  const F32 shifted = multiply_add(x, splat(0x1.715476p0f), shift);  // log2(e)
  const F32 n = sub(shifted, shift);
  const F32 r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
  return {n, r, as<uint32_t>(shifted)};
}

// 2^(biased - 127), or zero when `biased` is zero.
TEGULA_INLINE F32 power_of_two(U32 biased) { return as<float>(U32{biased.v << 23}); }

// (expm1(r) - r) / r^2 for |r| <= ln(2) / 2, fitted to give expm1 within 1.4e-8.
TEGULA_INLINE F32 exp_series(F32 r) {
  return polynomial(r, 0.49999997f, 0.16666546f, 0.041667435f, 0.008366272f, 0.0013870696f);
}

TEGULA_INLINE F32 exp_reduced(F32 r) {
#ifdef TEGULA_GENERIC
  // Unfused, this order rounds less than Horner's.
  return add(multiply_add(mul(r, r), exp_series(r), r), splat(1.0f));
#else
  return multiply_add(multiply_add(exp_series(r), r, splat(1.0f)), r, splat(1.0f));
#endif
}

}  // namespace detail

// exp(x) = 2^n exp(r). Within 0.92 ULP, or 1.01 without FMA.
//
// Some CPUs take a microcode assist on underflow, and masked logits are often -inf or very
// negative, so those become zero without any arithmetic underflowing.
TEGULA_INLINE F32 exp(F32 x) {
  using namespace detail;
  const F32 capped = smaller(splat(89.0f), x);  // Overflows already; NaN passes through.
#ifdef TEGULA_AVX512
  const Reduced parts = reduce_by_ln2(capped, 0);
  const __mmask16 nonzero = _mm512_cmp_ps_mask(x.v, splat(-104.0f).v, _CMP_NLT_UQ);
  return {_mm512_maskz_scalef_ps(nonzero, exp_reduced(parts.r).v, parts.n.v)};
#else
  // 2^n may be out of range, so it is applied in two halves. At -176, n is -254 and both are zero.
  const Reduced parts = reduce_by_ln2(select(lt(x, splat(-104.0f)), splat(-176.0f), capped), 254);
  const U32 half{parts.biased.v >> 1};
  return mul(mul(exp_reduced(parts.r), power_of_two(half)), power_of_two(sub(parts.biased, half)));
#endif
}

// The same method for F64, where libmvec is up to 3 ULP off: too much to build sigmoid on. The
// series is Taylor's, whose first omitted term is below 6e-18. Sampled, it is within 1 ULP.
TEGULA_INLINE Vector<double> exp(Vector<double> x) {
  using namespace detail;
  // At -1418, n is -2046 and both halves of 2^n are zero.
  const Vector<double> capped{x.v < -746.0 ? broadcast(-1418.0).v : smaller(broadcast(710.0), x).v};
  const auto shift = broadcast(0x1.8p52 + 2046);
  const auto shifted = multiply_add(capped, broadcast(0x1.71547652b82fep0), shift);  // log2(e)
  const auto n = sub(shifted, shift);
  const auto partly_reduced =
      multiply_add(n, broadcast(-0x1.62e42ffp-1), capped);  // 29 bits of ln 2
  const auto r = multiply_add(n, broadcast(0x1.718432a1b0e26p-35), partly_reduced);

  const auto series =
      polynomial(r, 1.0 / 2, 1.0 / 6, 1.0 / 24, 1.0 / 120, 1.0 / 720, 1.0 / 5040, 1.0 / 40320,
                 1.0 / 362880, 1.0 / 3628800, 1.0 / 39916800, 1.0 / 479001600, 1.0 / 6227020800);
  const auto exp_r = multiply_add(mul(r, r), series, r).v + 1.0;
  const auto biased = bits_of(shifted), half = biased >> 1;
  return {exp_r * (Native<double>)(half << 52) * (Native<double>)((biased - half) << 52)};
}
TEGULA_INLINE F64 exp(F64 x) { return {exp(x.low), exp(x.high)}; }

// With x = 2^n (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2), log(x) = n ln 2 + f + f^2 P(f). The fit
// is within 4.2e-9. The result is within 0.88 ULP, or 0.90 without FMA.
TEGULA_INLINE F32 log(F32 x) {
  using namespace detail;
  constexpr int32_t kSqrtHalfBits = 0x3f3504f3;
  const Mask subnormal = lt(x, splat(0x1p-126f));
  const I32 bits = as<int32_t>(select(subnormal, mul(x, splat(0x1p23f)), x));
  const I32 offset = sub(bits, splat(kSqrtHalfBits));
  const F32 f = sub(as<float>(I32{(offset.v & 0x7fffff) + kSqrtHalfBits}), splat(1.0f));
  const F32 exponent = simd::convert<F32>(I32{offset.v >> 23});
  const F32 n = select(subnormal, sub(exponent, splat(23.0f)), exponent);

  const F32 series = polynomial(f, -0.49999988f, 0.33333325f, -0.2500161f, 0.20002013f, -0.1660843f,
                                0.14180596f, -0.132475f, 0.12914729f, -0.0762317f);
  const F32 small_terms = multiply_add(mul(f, f), series, mul(n, splat(kLn2Low)));
  const F32 result = multiply_add(n, splat(kLn2High), add(small_terms, f));

  const F32 not_positive = select(eq(x, F32{}), splat(-kInfinity), splat(__builtin_nanf("")));
  return select(lt(F32{}, x), select(lt(x, splat(kInfinity)), result, x), not_positive);
}

// tanh|x| = t / (t + 2), where t = expm1(2|x|) = 2^n expm1(r) + (2^n - 1). Nothing cancels near
// zero, so one path serves every input. Within 2.57 ULP, or 2.61 without FMA.
TEGULA_INLINE F32 tanh(F32 x) {
  using namespace detail;
  const F32 size = smaller(splat(10.0f), abs(x));  // The result is already 1; NaN passes through.
  const Reduced parts = reduce_by_ln2(add(size, size), 127);
  const F32 scale = power_of_two(parts.biased);
  const F32 expm1_r = multiply_add(mul(parts.r, parts.r), exp_series(parts.r), parts.r);
  const F32 t = multiply_add(scale, expm1_r, sub(scale, splat(1.0f)));
  return copysign(divide(t, add(t, splat(2.0f))), x);
}

#ifdef TEGULA_AVX512
// A quintic around each of 16 points, whose coefficients are picked from registers. That takes a
// third of the multiplications of the other way. Each point was chosen so that its erf is all but
// an f32. Around 0 the polynomial is for erf(x) - x. Within 1.38 ULP.
TEGULA_INLINE F32 erf(F32 x) {
  using namespace detail;
  // The points, and then the coefficients from the constant one up.
  constexpr Native<float> kTable[7] = {
      {0.0f, 0.26695347f, 0.5324566f, 0.8011304f, 1.0684274f, 1.3325001f, 1.5982633f, 1.8646036f,
       2.1289413f, 2.4031475f, 2.662082f, 2.9367719f, 3.195762f, 3.4655051f, 3.7381015f, 4.0f},
      {0.0f, 0.29421964f, 0.5485545f, 0.74277294f, 0.8692076f, 0.9404945f, 0.97619647f, 0.9916344f,
       0.9973942f, 0.9993226f, 0.9998333f, 0.9999672f, 0.9999938f, 0.99999905f, 0.9999999f, 1.0f},
      {0.12837917f, 1.0507647f, 0.8498226f, 0.5939099f, 0.3603228f, 0.1911352f, 0.087714925f,
       0.034875713f, 0.012135635f, 0.0035023026f, 0.0009435132f, 0.00020268843f, 4.140465e-05f,
       6.8659256e-06f, 9.635703e-07f, 5.8448786e-06f},
      {3.20599e-07f, -0.28049985f, -0.4524871f, -0.47579664f, -0.38498023f, -0.25469068f,
       -0.14019366f, -0.065029986f, -0.025835816f, -0.008416129f, -0.002511438f, -0.0005951204f,
       -0.00013227468f, -2.3780864e-05f, -6.0628327e-06f, 0.00034177606f},
      {-0.37614378f, -0.30035815f, -0.122668654f, 0.056134455f, 0.15410626f, 0.16253453f,
       0.12013667f, 0.06921182f, 0.032625154f, 0.0123156505f, 0.0041437866f, 0.0010973627f,
       0.00026817757f, 5.2670515e-05f, 7.3418746e-06f, 0.007181989f},
      {0.00031733813f, 0.13256727f, 0.18229404f, 0.13561822f, 0.046271205f, -0.022843568f,
       -0.04889038f, -0.04273869f, -0.026160268f, -0.012069394f, -0.004728013f, -0.0014365007f,
       -0.00039256125f, -8.5681946e-05f, 0.00012435543f, 0.061510857f},
      {0.11083057f, 0.0768076f, -0.0014499997f, -0.059458803f, -0.065650515f, -0.036207765f,
       -0.004597097f, 0.011070003f, 0.012341594f, 0.007900733f, 0.0037045442f, 0.0013664238f,
       0.0004094202f, 0.00010144544f, 0.0001683837f, 0.18447553f},
  };
  const F32 size = smaller(splat(4.0f), abs(x));  // The result is already 1; NaN passes through.
  const F32 rounded = multiply_add(size, splat(3.75f), splat(0x1p23f));
  const auto pick = [&](int row) {
    return F32{_mm512_permutexvar_ps((__m512i)rounded.v, kTable[row])};
  };
  const F32 r = sub(size, pick(0));
  F32 series = pick(6);
#pragma GCC unroll 4
  for (int row = 5; row > 1; --row) series = multiply_add(series, r, pick(row));
  return copysign(multiply_add(series, r, select(eq(r, size), size, pick(1))), x);
}
#else
// Below 1, erf(x) = x + x P(x^2), fitted within 1.4e-9. From there on erf|x| = 1 - Q(|x| - 1)^4,
// where Q fits the fourth root of erfc on [1, 4] to give erf within 1.1e-8. That takes half as long
// as an exponential would. The result is within 1.34 ULP, or 1.48 without FMA.
TEGULA_INLINE F32 erf(F32 x) {
  using namespace detail;
  const F32 one = splat(1.0f);
  const F32 size = smaller(splat(4.0f), abs(x));  // The result is already 1; NaN passes through.
  const F32 series = polynomial(mul(size, size), 0.12837917f, -0.37612626f, 0.11283579f,
                                -0.026853347f, 0.005187162f, -0.0007997853f, 7.806903e-05f);
  const F32 near_zero = multiply_add(size, series, size);

  const F32 root =
      polynomial(sub(size, one), 0.6297695f, -0.41548547f, 0.004325293f, 0.050803535f,
                 -0.0037111319f, -0.0055169747f, 0.001346616f, 1.494754e-05f, -2.4008597e-05f);
  const F32 square = mul(root, root);
  const F32 near_one = multiply_add(neg(square), square, one);
  return copysign(select(lt(size, one), near_zero, near_one), x);
}
#endif

}  // namespace tegula::simd
