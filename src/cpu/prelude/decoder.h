// A right operand that is worked out in registers, as quantised weights are.
//
// The compiler writes a Decoder from the user's own lines. Its lanes lie along the depth:
//   decoder.group(column, g)   does what all of group g shares, and gives a function of a round
//   that function(r)           gives the vectors of round r of the group
//   decoder.tail(column, k)    gives one vector from k on, past the last whole group, in f32
#pragma once

#include "matmul_words.h"

namespace tegula::simd {

template <int Count>
struct Round {
  F32 vectors[Count];
};

// The vectors of a round are of f32. Where a byte or a word holds several weights, a vector has one
// from each: `Phases` vectors cover a run of the depth, and lane i of the p-th is element
// i * Phases + p of it.
template <int Phases>
struct InPhases {
  static constexpr bool kIsPaired = false;

  // From the order of the depth to this one, or back.
  template <bool Forward, int Count>
  TEGULA_INLINE static void shuffle(Round<Count>& round) {
#pragma GCC unroll 4
    for (int done = 1; done < Phases; done *= 2) {
      const Round<Count> before = round;
#pragma GCC unroll 16
      for (int v = 0; v < Count; v += 2) {
        const int even = v / Phases * Phases + v % Phases / 2, odd = even + Phases / 2;
        if constexpr (Forward) {
          round.vectors[even] = detail::pick<0, 2>(before.vectors[v], before.vectors[v + 1]);
          round.vectors[odd] = detail::pick<1, 2>(before.vectors[v], before.vectors[v + 1]);
        } else {
          zip(before.vectors[even], before.vectors[odd], round.vectors + v,
              detail::IndicesOf<float>{});
        }
      }
    }
  }

 private:
  template <int... I>
  TEGULA_INLINE static void zip(F32 a, F32 b, F32* out, detail::Indices<I...>) {
    out[0].v = __builtin_shufflevector(a.v, b.v, (I / 2 + I % 2 * kLanes)...);
    out[1].v = __builtin_shufflevector(a.v, b.v, ((I + kLanes) / 2 + I % 2 * kLanes)...);
  }
};

// What a 4-bit code stands for: lane `code` of these vectors, laid end to end. Higher bits are
// ignored.
#if defined(TEGULA_AVX512)
template <class E>
TEGULA_INLINE F32 look_up(Vector<E> code, F32 table) {
  return {_mm512_permutexvar_ps((__m512i)code.v, table.v)};
}
#elif defined(TEGULA_AVX2)
template <class E>
TEGULA_INLINE F32 look_up(Vector<E> code, F32 low, F32 high) {
  const auto index = (__m256i)code.v;
  return {_mm256_blendv_ps(_mm256_permutevar8x32_ps(low.v, index),
                           _mm256_permutevar8x32_ps(high.v, index),
                           (__m256)_mm256_slli_epi32(index, 28))};
}
#endif

#ifdef TEGULA_BF16_PAIRS

// Each vector of a round is 32 bf16, of which number i is element Order[i] of its run of the depth.
template <int... Order>
struct InPairs {
  static constexpr bool kIsPaired = true;

  template <bool Forward, int Count>
  TEGULA_INLINE static void shuffle(Round<Count>& round) {
#pragma GCC unroll 4
    for (F32& vector : round.vectors)
      vector = permuted<Forward>(vector, typename detail::CountTo<32>::Type{});
  }

 private:
  static constexpr int place_of(int element) {
    constexpr int kOrder[] = {Order...};
    int place = 0;
    while (kOrder[place] != element) ++place;
    return place;
  }

  template <bool Forward, int... I>
  TEGULA_INLINE static F32 permuted(F32 x, detail::Indices<I...>) {
    const auto halves = (__v32hu)x.v;
    if constexpr (Forward) return {(F32::Native)__builtin_shufflevector(halves, halves, Order...)};
    return {(F32::Native)__builtin_shufflevector(halves, halves, place_of(I)...)};
  }
};

// The two, rounded to bf16, in order. This flushes subnormals, as the products of bf16 do anyway.
TEGULA_INLINE F32 rounded_pairs(F32 first, F32 second) {
  return {(F32::Native)_mm512_cvtne2ps_pbh(second.v, first.v)};
}

// What the 32 codes in 16 bytes stand for, where `table` has the 16 weights twice over. Number i is
// that of the nibble i % 8 * 4 + i / 8.
TEGULA_INLINE F32 look_up_pairs(const void* codes, F32 table) {
  const __m512i copies =
      _mm512_broadcast_i32x4(_mm_loadu_si128(static_cast<const __m128i*>(codes)));
  const auto shifts = (__m512i)(detail::lane_numbers<uint32_t>() / 4 * 4);
  return {
      (F32::Native)_mm512_permutexvar_epi16(_mm512_srlv_epi32(copies, shifts), (__m512i)table.v)};
}

#endif

// A group has `Rounds` rounds of `Count` vectors, in the order of `Form`. `Tail` is that of nullptr
// if the depth is whole groups.
template <class Form, int Count, int Rounds, class Group, class Tail>
struct Decoder : Form {
  static constexpr int kCount = Count, kRounds = Rounds;
  static constexpr int kVectorDepth = Form::kIsPaired ? 2 * kLanes : kLanes;
  static constexpr int kRoundDepth = Count * kVectorDepth, kGroupDepth = Rounds * kRoundDepth;
  static constexpr bool kHasTail = !__is_same(Tail, decltype(nullptr));
  Group group;
  Tail tail;
};

template <class Form, int Count, int Rounds, class Group, class Tail>
TEGULA_INLINE auto decoder_of(Group group, Tail tail) {
  return Decoder<Form, Count, Rounds, Group, Tail>{{}, group, tail};
}

}  // namespace tegula::simd
