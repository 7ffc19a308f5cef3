// Primitives for any little-endian CPU, over 128-bit vector extensions. isa.h lists them.
#pragma once

#include "types.h"
#include "vector_mask.h"

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

namespace tegula::simd {

TEGULA_INLINE bool any(Mask mask) {
  const auto halves = (detail::Native<uint64_t>)mask.bits;
  return (halves[0] | halves[1]) != 0;
}

// Compilers merge these into one instruction where the CPU has it.
TEGULA_INLINE F32 sqrt(F32 x) {
  return {F32::Native{__builtin_sqrtf(x.v[0]), __builtin_sqrtf(x.v[1]), __builtin_sqrtf(x.v[2]),
                      __builtin_sqrtf(x.v[3])}};
}
TEGULA_INLINE Vector<double> sqrt(Vector<double> x) {
  return {detail::Native<double>{__builtin_sqrt(x.v[0]), __builtin_sqrt(x.v[1])}};
}
TEGULA_INLINE F32 fma(F32 a, F32 b, F32 c) {
  return {
      F32::Native{__builtin_fmaf(a.v[0], b.v[0], c.v[0]), __builtin_fmaf(a.v[1], b.v[1], c.v[1]),
                  __builtin_fmaf(a.v[2], b.v[2], c.v[2]), __builtin_fmaf(a.v[3], b.v[3], c.v[3])}};
}
TEGULA_INLINE Vector<double> fma(Vector<double> a, Vector<double> b, Vector<double> c) {
  return {detail::Native<double>{__builtin_fma(a.v[0], b.v[0], c.v[0]),
                                 __builtin_fma(a.v[1], b.v[1], c.v[1])}};
}

namespace detail {

template <class E>
TEGULA_INLINE auto sign_of(Vector<E> x) {
  return (Native<Bits<E>>)x.v & (Bits<E>{1} << (8 * sizeof(E) - 1));
}
template <class E>
TEGULA_INLINE auto with_sign_of(Vector<E> x, Native<E> value) {
  return Vector<E>{(Native<E>)(((Native<Bits<E>>)value << 1 >> 1) | sign_of(x))};
}

}  // namespace detail

// Baseline x86-64 has no rounding instruction. From kWhole on every number is an integer, so adding
// it rounds the fraction away.
template <class E>
TEGULA_INLINE auto rint(Vector<E> x) {
  constexpr E kWhole = sizeof(E) == 4 ? 0x1p23 : 0x1p52;
  const auto size = detail::with_sign_of(Vector<E>{}, x.v).v;
  return detail::with_sign_of(x, size < kWhole ? (size + kWhole) - kWhole : size);
}
template <class E>
TEGULA_INLINE auto floor(Vector<E> x) {
  const auto nearest = rint(x).v;
  return detail::with_sign_of(x, nearest > x.v ? nearest - 1 : nearest);
}
template <class E>
TEGULA_INLINE auto ceil(Vector<E> x) {
  const auto nearest = rint(x).v;
  return detail::with_sign_of(x, nearest < x.v ? nearest + 1 : nearest);
}
template <class E>
TEGULA_INLINE auto trunc(Vector<E> x) {
  return detail::with_sign_of(x, floor(detail::with_sign_of(Vector<E>{}, x.v)).v);
}

namespace detail {

template <class E>
TEGULA_INLINE auto larger(Vector<E> a, Vector<E> b) {
  return Vector<E>{a.v > b.v ? a.v : b.v};
}
template <class E>
TEGULA_INLINE auto smaller(Vector<E> a, Vector<E> b) {
  return Vector<E>{a.v < b.v ? a.v : b.v};
}

// Without the instruction, a fused multiply-add is a library call for each lane.
template <class E>
TEGULA_INLINE auto multiply_add(Vector<E> a, Vector<E> b, Vector<E> c) {
#ifdef __aarch64__
  return fma(a, b, c);
#else
  return Vector<E>{a.v * b.v + c.v};
#endif
}

// Width changes are shuffles of whole registers, since g++ scalarises those of shorter vectors.
typedef uint8_t AllBytes __attribute__((vector_size(16)));
typedef uint16_t AllWords __attribute__((vector_size(16)));

TEGULA_INLINE I32 widen_low_words(AllWords x) {
  return {(I32::Native)__builtin_shufflevector(x, AllWords{}, 0, 8, 1, 9, 2, 10, 3, 11)};
}
TEGULA_INLINE I32 widen(U16 x) {
  return widen_low_words((AllWords)Native<uint64_t>{(uint64_t)x.v, 0});
}
TEGULA_INLINE I32 widen(U8 x) {
  const auto bytes = (AllBytes)U32::Native{(uint32_t)x.v, 0, 0, 0};
  return widen_low_words((AllWords)__builtin_shufflevector(bytes, AllBytes{}, 0, 16, 1, 17, 2, 18,
                                                           3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
}
TEGULA_INLINE I32 widen(Vector<int8_t> x) { return {(widen(as<uint8_t>(x)).v ^ 0x80) - 0x80}; }
TEGULA_INLINE I32 widen(Vector<int16_t> x) {
  return {(widen(as<uint16_t>(x)).v ^ 0x8000) - 0x8000};
}

TEGULA_INLINE U64 interleave(U32::Native low, U32::Native high) {
  return {{(Native<uint64_t>)__builtin_shufflevector(low, high, 0, 4, 1, 5)},
          {(Native<uint64_t>)__builtin_shufflevector(low, high, 2, 6, 3, 7)}};
}
TEGULA_INLINE U64 widen(U32 x) { return interleave(x.v, U32::Native{}); }
TEGULA_INLINE I64 widen(I32 x) {
  return as<int64_t>(interleave((U32::Native)x.v, (U32::Native)(x.v >> 31)));
}

typedef double FourDoubles __attribute__((vector_size(32)));

TEGULA_INLINE F64 widen(F32 x) {
  const FourDoubles wide = __builtin_convertvector(x.v, FourDoubles);
  return {{__builtin_shufflevector(wide, wide, 0, 1)}, {__builtin_shufflevector(wide, wide, 2, 3)}};
}
TEGULA_INLINE F32 narrow(F64 x) {
  const FourDoubles wide = __builtin_shufflevector(x.low.v, x.high.v, 0, 1, 2, 3);
  return {__builtin_convertvector(wide, F32::Native)};
}

TEGULA_INLINE AllWords even_words(U32 x) {
  const auto words = (AllWords)x.v;
  return __builtin_shufflevector(words, words, 0, 2, 4, 6, 8, 10, 12, 14);
}
TEGULA_INLINE AllBytes even_bytes(AllBytes x) {
  return __builtin_shufflevector(x, x, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
}
TEGULA_INLINE U16 narrow_to_16(U32 x) {
  return {(U16::Native)((Native<uint64_t>)even_words(x))[0]};
}
TEGULA_INLINE U16 narrow_high_halves(U32 x) { return narrow_to_16({x.v >> 16}); }
TEGULA_INLINE U8 narrow_to_8(U32 x) {
  return {(U8::Native)((U32::Native)even_bytes(even_bytes((AllBytes)x.v)))[0]};
}

// The exponent biases of f32 and f16 differ by 112, and their mantissas by 13 bits.
TEGULA_INLINE F32 widen(F16 x) {
  const I32::Native bits = widen(x.bits).v;
  const I32::Native size = bits & 0x7fff;
  const I32::Native normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & (112 << 23));
  const auto subnormal = (I32::Native)(__builtin_convertvector(size, F32::Native) * 0x1p-24f);
  const auto sign = (U32::Native)(bits & 0x8000) << 16;
  return {(F32::Native)((U32::Native)(size < 0x400 ? subnormal : normal) | sign)};
}
TEGULA_INLINE F16 narrow(F32 x) {
  const F32::Native size = with_sign_of(F32{}, x.v).v;
  const auto bits = (U32::Native)size;
  const U32::Native normal = (bits - (112 << 23) + 0xfff + ((bits >> 13) & 1)) >> 13;
  // The ULP of 0.5f is that of an f16 subnormal, so the addition does the rounding.
  const U32::Native subnormal = (U32::Native)(size + 0.5f) - 0x3f000000;
  const U32::Native infinity_or_nan = ((U32::Native)(size != size) & 0x200) | 0x7c00;
  const U32::Native finite = size < 0x1p-14f ? subnormal : normal;
  return {narrow_to_16({(size < 0x1p16f ? finite : infinity_or_nan) | (sign_of(x) >> 16)})};
}

template <class E>
TEGULA_INLINE auto to_double(Vector<E> x) {
  return Vector<double>{__builtin_convertvector(x.v, Native<double>)};
}

// For |x| < 2^22, adding 1.5 * 2^23 leaves the rounded integer in the low bits.
TEGULA_INLINE I32 round_to_int(F32 x) {
  return {(I32::Native)((U32::Native)(x.v + 0x1.8p23f) - 0x4b400000)};
}

template <class E>
constexpr bool kHasMaskedAccess = false;

}  // namespace detail
}  // namespace tegula::simd
