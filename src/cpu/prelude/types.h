// Register and storage types. Every register type has kLanes lanes, so that a kernel can mix
// dtypes freely within one loop body.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifndef TEGULA_GENERIC
// g++ 12 warns about the deliberately undefined vectors inside its own intrinsics.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include "inlining.h"
#include "narrow_floats.h"
#include "sizes.h"

namespace tegula::simd {

#if defined(TEGULA_AVX512)
constexpr int kLanes = 16;
#elif defined(TEGULA_AVX2)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

// Any non-zero byte reads as true; stores write 0 or 1.
struct Bool {
  uint8_t bits;
};

// At most one machine register: kLanes elements, or half as many if they have 64 bits.
template <class E>
struct Vector {
  using Element = E;
  static constexpr int kSize = sizeof(E) == 8 ? kLanes / 2 : kLanes;
  typedef E Native __attribute__((vector_size(kSize * sizeof(E))));
  Native v;
};

// kLanes 64-bit elements. g++ keeps an over-wide vector type in memory, but a pair in registers.
template <class E>
struct Pair {
  using Element = E;
  Vector<E> low, high;
};

using F32 = Vector<float>;
using I32 = Vector<int32_t>;
using U32 = Vector<uint32_t>;
using F64 = Pair<double>;
using I64 = Pair<int64_t>;
using U64 = Pair<uint64_t>;

// The bits sit in the high half of each lane and the low half is zero, so widening is free.
struct BF16 {
  U32 bits;
};
struct F16 {
  Vector<uint16_t> bits;
};

namespace detail {

using U8 = Vector<uint8_t>;
using U16 = Vector<uint16_t>;

template <class E>
using Native = typename Vector<E>::Native;

template <size_t Bytes>
struct UnsignedOfSize;
template <>
struct UnsignedOfSize<1> {
  using Type = uint8_t;
};
template <>
struct UnsignedOfSize<2> {
  using Type = uint16_t;
};
template <>
struct UnsignedOfSize<4> {
  using Type = uint32_t;
};
template <>
struct UnsignedOfSize<8> {
  using Type = uint64_t;
};

// The unsigned integer as wide as T.
template <class T>
using Bits = typename UnsignedOfSize<sizeof(T)>::Type;

template <class E>
constexpr bool kIsFloat = E(0.5) != E(0);
template <class E>
constexpr bool kIsSigned = E(-1) < E(0);

template <int... I>
struct Indices {};
template <int N, int... I>
struct CountTo : CountTo<N - 1, N - 1, I...> {};
template <int... I>
struct CountTo<0, I...> {
  using Type = Indices<I...>;
};

// Indices<0, 1, ...>, one for each element of Vector<E>.
template <class E>
using IndicesOf = typename CountTo<Vector<E>::kSize>::Type;

template <class E, int... I>
TEGULA_INLINE auto broadcast(E value, Indices<I...>) {
  return Vector<E>{Native<E>{(void(I), value)...}};
}
template <class E>
TEGULA_INLINE auto broadcast(E value) {
  return broadcast(value, IndicesOf<E>{});
}

template <class E, int... I>
TEGULA_INLINE auto lane_numbers(Indices<I...>) {
  return Native<E>{I...};
}
template <class E>
TEGULA_INLINE auto lane_numbers() {
  return lane_numbers<E>(IndicesOf<E>{});
}

// Element i is element Start + i * Step of a followed by b.
template <int Start, int Step, class E, int... I>
TEGULA_INLINE auto pick(Vector<E> a, Vector<E> b, Indices<I...>) {
  return Vector<E>{__builtin_shufflevector(a.v, b.v, (Start + I * Step)...)};
}
template <int Start, int Step, class E>
TEGULA_INLINE auto pick(Vector<E> a, Vector<E> b) {
  return pick<Start, Step>(a, b, IndicesOf<E>{});
}

// The same bits as another element type of the same width.
template <class To, class From>
TEGULA_INLINE auto as(Vector<From> x) {
  return Vector<To>{(Native<To>)x.v};
}
template <class To, class From>
TEGULA_INLINE auto as(Pair<From> x) {
  return Pair<To>{{(Native<To>)x.low.v}, {(Native<To>)x.high.v}};
}

// The low 32 bits of each lane.
TEGULA_INLINE U32 narrow(U64 x) {
#ifdef TEGULA_AVX2
  // g++ 12 would take two slow permutations and a blend.
  const __m256 halves = _mm256_shuffle_ps((__m256)x.low.v, (__m256)x.high.v, 0b10001000);
  return {(U32::Native)_mm256_permute4x64_pd((__m256d)halves, 0b11011000)};
#else
  return pick<0, 2>(U32{(U32::Native)x.low.v}, U32{(U32::Native)x.high.v});
#endif
}

TEGULA_INLINE int clamp_lane(int64_t lane) {
  return static_cast<int>(lane < 0 ? 0 : lane > kLanes ? kLanes : lane);
}

// Memory is only ever accessed through this, since addresses may be misaligned.
template <class T>
struct [[gnu::packed, gnu::may_alias]] Unaligned {
  T value;
};

template <class T>
TEGULA_INLINE T read(const void* address) {
  return static_cast<const Unaligned<T>*>(address)->value;
}
template <class T>
TEGULA_INLINE void write(void* address, T value) {
  static_cast<Unaligned<T>*>(address)->value = value;
}

// The address of a lane. It is integer arithmetic because skipped lanes may lie outside any object.
template <class E>
TEGULA_INLINE auto lane_address(const void* base, int64_t lane, int64_t stride = 1) {
  return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(base) +
                                 uint64_t(lane) * uint64_t(stride) * sizeof(E));
}

}  // namespace detail
}  // namespace tegula::simd
