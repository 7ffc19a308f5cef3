// Float functions that come from CUDA's math library.
#pragma once

#include "types.h"

#define TEGULA_UNARY(name)                                          \
  TEGULA_DEVICE F32 name(F32 x) { return TEGULA_MATH(name##f)(x); } \
  TEGULA_DEVICE F64 name(F64 x) { return TEGULA_MATH(name)(x); }
#define TEGULA_BINARY(name)                                                   \
  TEGULA_DEVICE F32 name(F32 a, F32 b) { return TEGULA_MATH(name##f)(a, b); } \
  TEGULA_DEVICE F64 name(F64 a, F64 b) { return TEGULA_MATH(name)(a, b); }
#define TEGULA_UNARY_IN_F64(name)                                        \
  TEGULA_DEVICE_OUTLINE F64 name(F64 x) { return TEGULA_MATH(name)(x); } \
  TEGULA_DEVICE F32 name(F32 x) { return F32(name(F64(x))); }

namespace tegula::simt {

// Exact or correctly rounded; sqrt because --prec-sqrt is on by default.
TEGULA_UNARY(sqrt)
TEGULA_UNARY(floor)
TEGULA_UNARY(ceil)
TEGULA_UNARY(trunc)
TEGULA_UNARY(rint)
TEGULA_BINARY(copysign)
TEGULA_BINARY(fmod)
TEGULA_DEVICE F32 fma(F32 a, F32 b, F32 c) { return TEGULA_MATH(fmaf)(a, b, c); }
TEGULA_DEVICE F64 fma(F64 a, F64 b, F64 c) { return TEGULA_MATH(fma)(a, b, c); }

// The CUDA Programming Guide puts these within 3 ULP of the correctly rounded result.
TEGULA_UNARY(exp)
TEGULA_UNARY(exp2)
TEGULA_UNARY(expm1)
TEGULA_UNARY(log)
TEGULA_UNARY(log2)
TEGULA_UNARY(log10)
TEGULA_UNARY(log1p)
TEGULA_UNARY(erf)
TEGULA_UNARY(sin)
TEGULA_UNARY(cos)
TEGULA_UNARY(asin)
TEGULA_UNARY(acos)
TEGULA_UNARY(atan)
TEGULA_UNARY(sinh)
TEGULA_UNARY(cosh)
TEGULA_UNARY(tanh)
TEGULA_UNARY(asinh)
TEGULA_UNARY(atanh)
TEGULA_BINARY(atan2)
TEGULA_BINARY(hypot)

// In f32 it puts these at 4 ULP, from tests that are not exhaustive, which leaves no margin.
TEGULA_UNARY_IN_F64(tan)
TEGULA_UNARY_IN_F64(acosh)
TEGULA_UNARY_IN_F64(erfc)  // Listed at 5 ULP in f64: one more than Tegula's bound.
TEGULA_DEVICE_OUTLINE F64 power(F64 a, F64 b) { return TEGULA_MATH(pow)(a, b); }
TEGULA_DEVICE F32 power(F32 a, F32 b) { return F32(power(F64(a), F64(b))); }

TEGULA_DEVICE F32 fast_exp2(F32 x) { return ptx::approximate_exp2(x); }
TEGULA_DEVICE F32 fast_divide(F32 a, F32 b) { return ptx::approximate_quotient(a, b); }
TEGULA_DEVICE F32 fast_sqrt(F32 x) { return ptx::approximate_sqrt(x); }
TEGULA_DEVICE F32 fast_rsqrt(F32 x) { return ptx::approximate_rsqrt(x); }

}  // namespace tegula::simt

#undef TEGULA_UNARY
#undef TEGULA_BINARY
#undef TEGULA_UNARY_IN_F64
