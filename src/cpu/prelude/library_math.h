// Float functions that come from the C library: libmvec where it is linked, else libm lane by lane.
//
// Each is within 4 ULP of the correctly rounded result, with the special values of C99 Annex F.
// Sampled on glibc 2.36, none is more than 3 ULP off.
#pragma once

#include "convert.h"
#include "elementwise.h"

// Routines are declared under private names, which saves including <math.h>.
#define TEGULA_ROUTINE(Type, alias, symbol, ...)                   \
  namespace detail {                                               \
  [[gnu::const]] Type alias(__VA_ARGS__) noexcept __asm__(symbol); \
  }

// These define `name`, with one or two arguments, on Vector<E>.
#define TEGULA_LIBM_1(name, E, routine)                     \
  TEGULA_ROUTINE(E, libm_##routine, #routine, E)            \
  TEGULA_INLINE Vector<E> name(Vector<E> x) {               \
    return detail::each_lane<E>(detail::libm_##routine, x); \
  }
#define TEGULA_LIBM_2(name, E, routine)                        \
  TEGULA_ROUTINE(E, libm_##routine, #routine, E, E)            \
  TEGULA_INLINE Vector<E> name(Vector<E> a, Vector<E> b) {     \
    return detail::each_lane<E>(detail::libm_##routine, a, b); \
  }

#ifdef TEGULA_LIBMVEC
// The x86-64 vector function ABI spells out the instruction set and the number of lanes.
#ifdef TEGULA_AVX512
#define TEGULA_PREFIX_float "_ZGVeN16"
#define TEGULA_PREFIX_double "_ZGVeN8"
#else
#define TEGULA_PREFIX_float "_ZGVdN8"
#define TEGULA_PREFIX_double "_ZGVdN4"
#endif
#define TEGULA_FASTEST_1(name, E, routine)                                                 \
  TEGULA_ROUTINE(Native<E>, libmvec_##routine, TEGULA_PREFIX_##E "v_" #routine, Native<E>) \
  TEGULA_INLINE Vector<E> name(Vector<E> x) { return {detail::libmvec_##routine(x.v)}; }
#define TEGULA_FASTEST_2(name, E, routine)                                                  \
  TEGULA_ROUTINE(Native<E>, libmvec_##routine, TEGULA_PREFIX_##E "vv_" #routine, Native<E>, \
                 Native<E>)                                                                 \
  TEGULA_INLINE Vector<E> name(Vector<E> a, Vector<E> b) {                                  \
    return {detail::libmvec_##routine(a.v, b.v)};                                           \
  }
#else
#define TEGULA_FASTEST_1 TEGULA_LIBM_1
#define TEGULA_FASTEST_2 TEGULA_LIBM_2
#endif

#define TEGULA_UNARY_F64(name)         \
  TEGULA_FASTEST_1(name, double, name) \
  TEGULA_INLINE F64 name(F64 x) { return {name(x.low), name(x.high)}; }
#define TEGULA_UNARY(name)               \
  TEGULA_FASTEST_1(name, float, name##f) \
  TEGULA_UNARY_F64(name)
#define TEGULA_BINARY(define, name, routine) \
  define(name, float, routine##f);           \
  define(name, double, routine);             \
  TEGULA_INLINE F64 name(F64 a, F64 b) { return {name(a.low, b.low), name(a.high, b.high)}; }

namespace tegula::simd {

// inline_math.h has exp, and these three for F32.
TEGULA_UNARY_F64(log)
TEGULA_UNARY_F64(tanh)
TEGULA_UNARY_F64(erf)

TEGULA_UNARY(exp2)
TEGULA_UNARY(expm1)
TEGULA_UNARY(log2)
TEGULA_UNARY(log10)
TEGULA_UNARY(log1p)
TEGULA_UNARY(sin)
TEGULA_UNARY(cos)
TEGULA_UNARY(asin)
TEGULA_UNARY(acos)
TEGULA_UNARY(atan)
TEGULA_UNARY(sinh)
TEGULA_UNARY(cosh)
TEGULA_UNARY(asinh)
TEGULA_UNARY(acosh)
TEGULA_UNARY(atanh)

// libmvec's tanf is at least 3.7 ULP off, which leaves no margin.
TEGULA_UNARY_F64(tan)
TEGULA_INLINE F32 tan(F32 x) { return convert<F32>(tan(convert<F64>(x))); }

#ifdef TEGULA_LIBMVEC
TEGULA_UNARY(erfc)
#else
// glibc's scalar erfc is up to 5 ULP off in double, so it is computed in long double.
TEGULA_LIBM_1(erfc, float, erfcf)
TEGULA_INLINE F64 erfc(F64 x) {
  double (*const precise)(double) = [](double lane) { return double(__builtin_erfcl(lane)); };
  return {detail::each_lane(precise, x.low), detail::each_lane(precise, x.high)};
}
#endif

TEGULA_BINARY(TEGULA_FASTEST_2, power, pow)
TEGULA_BINARY(TEGULA_FASTEST_2, atan2, atan2)
TEGULA_BINARY(TEGULA_FASTEST_2, hypot, hypot)
TEGULA_BINARY(TEGULA_LIBM_2, fmod, fmod)

}  // namespace tegula::simd
