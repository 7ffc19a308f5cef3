// What one multiply-add instruction takes from each operand of a matrix product.
//
// A "word" is as wide as an element of the result, type C, and is moved as a C. It holds kGroup
// neighbours along the depth, the first in its low bits: one number, widened if need be, or the
// pair or quad of a dot-product instruction.
#pragma once

#include "convert.h"
#include "load_store.h"
#include "reduce.h"
#include "transpose.h"

#if defined(TEGULA_AVX512) && defined(__AVX512BF16__)
#define TEGULA_BF16_PAIRS
#endif
#if defined(TEGULA_AVX512) && defined(__AVX512VNNI__)
#define TEGULA_BYTE_QUADS
#endif

namespace tegula::simd::detail {

#if defined(TEGULA_BYTE_QUADS)
constexpr int kByteGroup = 4;
#elif defined(__SSE2__)
constexpr int kByteGroup = 2;  // Widened to 16 bits, since pmaddubsw saturates.
#else
constexpr int kByteGroup = 1;
#endif

typedef int16_t Shorts __attribute__((vector_size(16)));

template <class T>
constexpr int kGroup = sizeof(T) == 1 ? kByteGroup : 1;
#ifdef TEGULA_BF16_PAIRS
template <>
inline constexpr int kGroup<BFloat> = 2;
#endif

// Whether elements that are contiguous along the depth are words already.
template <class T>
constexpr bool kFillsWords = kGroup<T> * sizeof(T) >= 4;

// vpdpbusd takes one signed and one unsigned operand. If a and b are alike, b's top bits are
// flipped, which moves it by 128 into the other type's range; `flip_correction` undoes the effect.
template <class A, class B>
constexpr bool kFlipsB = kGroup<B> == 4 && __is_same(A, B);
constexpr uint32_t kTopBits = 0x80808080;

template <bool Flips, class C>
TEGULA_INLINE auto flip_if(Vector<C> words) {
  if constexpr (Flips) words.v ^= C(kTopBits);
  return words;
}

// total + a . b in each lane, where A is the element type of a.
template <class A, class C>
TEGULA_INLINE auto add_products(Vector<C> a, Vector<C> b, Vector<C> total) {
  if constexpr (kGroup<A> == 1) {
    if constexpr (kIsFloat<C>) return multiply_add(a, b, total);
    if constexpr (!kIsFloat<C>) return add(mul(a, b), total);
  } else if constexpr (kIsFloat<C>) {
#ifdef TEGULA_BF16_PAIRS
    return Vector<C>{_mm512_dpbf16_ps(total.v, (__m512bh)a.v, (__m512bh)b.v)};
#endif
  } else {
#if defined(TEGULA_BYTE_QUADS)
    return Vector<C>{(Native<C>)_mm512_dpbusd_epi32(raw(total), raw(kIsSigned<A> ? b : a),
                                                    raw(kIsSigned<A> ? a : b))};
#elif defined(TEGULA_AVX512)
    return add(Vector<C>{(Native<C>)_mm512_madd_epi16(raw(a), raw(b))}, total);
#elif defined(TEGULA_AVX2)
    return add(Vector<C>{(Native<C>)_mm256_madd_epi16(raw(a), raw(b))}, total);
#elif defined(__SSE2__)
    return add(Vector<C>{__builtin_ia32_pmaddwd128((Shorts)a.v, (Shorts)b.v)}, total);
#endif
  }
}

template <class C, int Distance = Vector<C>::kSize / 2>
TEGULA_INLINE C sum_lanes(Vector<C> x) {
  x = add(swap_lanes<Distance>(x), x);
  if constexpr (Distance > 1) return sum_lanes<C, Distance / 2>(x);
  return first_lane(x);
}

// What to add to a row of the result when b was flipped: minus its product with a flipped zero.
template <class A>
TEGULA_INLINE int32_t flip_correction(const int32_t* row, int64_t words) {
  const I32 flipped_zero = as<int32_t>(splat(kTopBits));
  I32 sums{};
  int64_t word = 0;
  for (; word + kLanes <= words; word += kLanes) {
    sums = add_products<A>(load(row + word), flipped_zero, sums);
  }
  if (word < words) sums = add_products<A>(load(row + word, 0, words - word), flipped_zero, sums);
  return -sum_lanes(sums);
}

// Words whose member number `member` is an element of x, and whose other members are zero.
template <class C, class T>
TEGULA_INLINE auto place_in_words(Register<T> x, int member) {
  if constexpr (sizeof(T) == 8) {
    return x.low;
  } else if constexpr (kGroup<T> == 1 && sizeof(T) == 2) {
    return simd::convert<Vector<C>>(x);
  } else if constexpr (kGroup<T> == 1) {
    return x;
  } else if constexpr (sizeof(T) == 2) {
    return as<C>(U32{x.bits.v >> (16 - 16 * member)});
  } else {
    constexpr int kBits = 32 / kGroup<T>;
    return as<C>(U32{(bits_of(x) & (~0u >> (32 - kBits))) << (kBits * member)});
  }
}

// A vector of words, one for each of `count` places that lie `step` apart. Each has `members`
// elements that lie `member_step` apart. The other lanes and members are zero.
template <class C, class T>
TEGULA_INLINE auto gather_words(const T* p, int64_t step, int64_t count, int64_t member_step,
                                int64_t members) {
  Native<Bits<C>> words{};
  for (int member = 0; member < min(members, kGroup<T>); ++member) {
    const T* first = p + member * member_step;
    const auto x = step == 1 ? load(first, 0, count) : load_strided(first, step, 0, count);
    words |= bits_of(place_in_words<C, T>(x, member));
  }
  return Vector<C>{(Native<C>)words};
}

// A whole vector of words, from elements that are contiguous along the depth.
template <class C, class T>
TEGULA_INLINE auto read_words_along(const T* p) {
  if constexpr (kFillsWords<T>) {
    return Vector<C>{read<Native<C>>(p)};
  } else if constexpr (kGroup<T> == 1) {
    return place_in_words<C, T>(load(p), 0);
  } else {
#if defined(TEGULA_AVX512)
    const __m256i bytes = _mm256_loadu_si256((const __m256i*)p);
    return I32{
        (I32::Native)(kIsSigned<T> ? _mm512_cvtepi8_epi16(bytes) : _mm512_cvtepu8_epi16(bytes))};
#elif defined(TEGULA_AVX2)
    const __m128i bytes = _mm_loadu_si128((const __m128i*)p);
    return I32{
        (I32::Native)(kIsSigned<T> ? _mm256_cvtepi8_epi16(bytes) : _mm256_cvtepu8_epi16(bytes))};
#else
    // Doubles each byte, and shifts one copy out.
    const auto bytes = (AllBytes)Native<uint64_t>{read<uint64_t>(p), 0};
    const auto doubled =
        __builtin_shufflevector(bytes, bytes, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7);
    return I32{kIsSigned<T> ? (I32::Native)((Shorts)doubled >> 8)
                            : (I32::Native)((AllWords)doubled >> 8)};
#endif
  }
}

// The same from two halves, the second of which starts `second` elements on. Only a register of
// pairs or quads is deeper than a block.
template <class C, class T>
TEGULA_INLINE auto read_words_in_halves(const T* p, [[maybe_unused]] int64_t second) {
#ifdef TEGULA_AVX512
  if constexpr (kGroup<T> > 1 && kFillsWords<T>) {
    return Vector<C>{
        (Native<C>)_mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const __m256i*)p)),
                                      _mm256_loadu_si256((const __m256i*)(p + second)), 1)};
  }
#endif
  return read_words_along<C>(p);
}

// A square of words from columns that are contiguous along the depth, one column to a lane. Lanes
// past `last` repeat that column. Loading half registers, to save a round of shuffles, was slower
// on Zen 4.
template <class C, class T, int... I>
TEGULA_INLINE void read_square(const T* p, int64_t column_step, int64_t last, Vector<C>* square,
                               Indices<I...> indices) {
  ((square[I] = read_words_along<C>(p), p += I < last ? column_step : 0), ...);
  transpose(square, indices);
}

// A whole vector of words, from kGroup contiguous rows that lie `row_step` apart.
template <class C, class T>
TEGULA_INLINE auto read_words_across(const T* p, int64_t row_step) {
  if constexpr (kGroup<T> == 1) {
    return read_words_along<C>(p);
  } else if constexpr (!kFillsWords<T>) {
    return bit_or(place_in_words<C, T>(load(p), 0), place_in_words<C, T>(load(p + row_step), 1));
  } else {
#ifdef TEGULA_AVX512
    // Lays the rows end to end in one register, and then interleaves them.
    const auto lane = lane_numbers<Bits<C>>();
    if constexpr (kGroup<T> == 2) {
      const __m512i rows =
          _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const __m256i*)p)),
                             _mm256_loadu_si256((const __m256i*)(p + row_step)), 1);
      const auto order = (__m512i)(lane | (lane + 16) << 16);
      return Vector<C>{(Native<C>)_mm512_permutexvar_epi16(order, rows)};
    } else {
      __m512i rows = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i*)p));
      rows = _mm512_inserti32x4(rows, _mm_loadu_si128((const __m128i*)(p + row_step)), 1);
      rows = _mm512_inserti32x4(rows, _mm_loadu_si128((const __m128i*)(p + 2 * row_step)), 2);
      rows = _mm512_inserti32x4(rows, _mm_loadu_si128((const __m128i*)(p + 3 * row_step)), 3);
      rows = _mm512_permutexvar_epi32((__m512i)(lane % 4 * 4 + lane / 4), rows);
      const auto order = (__m512i)(lane % 4 * 0x01010101 + 0x0c080400);
      return Vector<C>{(Native<C>)_mm512_shuffle_epi8(rows, order)};
    }
#endif
  }
}

}  // namespace tegula::simd::detail
