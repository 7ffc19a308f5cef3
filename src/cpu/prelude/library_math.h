// Float functions that come from the C library: libmvec where it is linked, else libm lane by lane.
//
// Each is within 4 ULP of the correctly rounded result, with the special values of C99 Annex F.
// Where the usual routine misses that, the table at the end names another route.
#pragma once

#include "convert.h"
#include "elementwise.h"

// Routines are declared under private names, which saves including <math.h>.
#define TEGULA_ROUTINE(Type, alias, symbol, ...)                   \
  namespace detail {                                               \
  [[gnu::const]] Type alias(__VA_ARGS__) noexcept __asm__(symbol); \
  }

// A route defines `name` on Vector<E>. `suffix` is the C library's: f for float, empty for double.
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

#define TEGULA_DOUBLE_1(route, name)                                     \
  TEGULA_##route##_1(name, double, name) TEGULA_INLINE F64 name(F64 x) { \
    return {name(x.low), name(x.high)};                                  \
  }
#define TEGULA_UNARY(name)               \
  TEGULA_FASTEST_1(name, float, name##f) \
  TEGULA_DOUBLE_1(FASTEST, name)
#define TEGULA_BINARY(route, name, routine)                                             \
  TEGULA_##route##_2(name, float, routine##f) TEGULA_##route##_2(name, double, routine) \
      TEGULA_INLINE F64                                                                 \
      name(F64 a, F64 b) {                                                              \
    return {name(a.low, b.low), name(a.high, b.high)};                                  \
  }

namespace tegula::simd {

// inline_math.h has these four for F32.
TEGULA_DOUBLE_1(FASTEST, exp)
TEGULA_DOUBLE_1(FASTEST, log)
TEGULA_DOUBLE_1(FASTEST, tanh)
TEGULA_DOUBLE_1(FASTEST, erf)

TEGULA_UNARY(exp2)
TEGULA_UNARY(expm1)
TEGULA_UNARY(log2)
TEGULA_UNARY(log10)
TEGULA_UNARY(log1p)
TEGULA_UNARY(erfc)
TEGULA_UNARY(sin)
TEGULA_UNARY(cos)
TEGULA_UNARY(tan)
TEGULA_UNARY(asin)
TEGULA_UNARY(acos)
TEGULA_UNARY(atan)
TEGULA_UNARY(sinh)
TEGULA_UNARY(cosh)
TEGULA_UNARY(asinh)
TEGULA_UNARY(acosh)
TEGULA_UNARY(atanh)

TEGULA_BINARY(FASTEST, power, pow)
TEGULA_BINARY(FASTEST, atan2, atan2)
TEGULA_BINARY(FASTEST, hypot, hypot)
TEGULA_BINARY(LIBM, fmod, fmod)

}  // namespace tegula::simd
