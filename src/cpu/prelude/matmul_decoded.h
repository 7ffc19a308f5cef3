// Products whose b is worked out in registers, as quantised weights are.
//
// The compiler writes a `Decoder` from the user's own lines. Its lanes lie along the depth:
//   decoder.group(column, g)   does what all of group g shares, and gives a function of a round
//   that function(r)           gives the Round's vectors
//   decoder.tail(column, k)    gives one vector from k on, past the last whole group
// Where a byte or a word holds several weights, a vector has one from each of its words. So
// `Phases` vectors cover a run of the depth, and lane i of the p-th is element i * Phases + p of it.
#pragma once

#include "matmul_words.h"
#include "matrix.h"

namespace tegula::simd {

template <int Count>
struct Round {
  F32 vectors[Count];
};

// A group has `Rounds` rounds of `Count` vectors. With `RoundsToBFloat`, which needs AVX512-BF16,
// those vectors are yet to be rounded: that takes one instruction for two, and flushes subnormals.
template <int Phases, int Count, int Rounds, bool RoundsToBFloat, class Group, class Tail>
struct Decoder {
  static constexpr int kPhases = Phases, kCount = Count, kRounds = Rounds;
  static constexpr int kRoundDepth = Count * kLanes, kGroupDepth = Rounds * kRoundDepth;
  static constexpr bool kRoundsToBFloat = RoundsToBFloat;
  Group group;
  Tail tail;
};

template <int Phases, int Count, int Rounds, bool RoundsToBFloat, class Group, class Tail>
TEGULA_INLINE auto decoder_of(Group group, Tail tail) {
  return Decoder<Phases, Count, Rounds, RoundsToBFloat, Group, Tail>{group, tail};
}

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
  return {_mm256_blendv_ps(_mm256_permutevar8x32_ps(low.v, index), _mm256_permutevar8x32_ps(high.v, index),
                           (__m256)_mm256_slli_epi32(index, 28))};
}
#endif

namespace detail {

// The words of two vectors that are rounded to bf16, in order.
TEGULA_INLINE F32 rounded_pairs([[maybe_unused]] F32 first, [[maybe_unused]] F32 second) {
#ifdef TEGULA_BF16_PAIRS
  return {(F32::Native)_mm512_cvtne2ps_pbh(second.v, first.v)};
#else
  __builtin_trap();
#endif
}

// From the order of the depth to that of the phases, or back.
template <int Phases, bool ToPhases, int Count, int... I>
TEGULA_INLINE void shuffle_phases(Round<Count>& round, Indices<I...>) {
  constexpr int kHalf = Phases / 2;
#pragma GCC unroll 4
  for (int done = 1; done < Phases; done *= 2) {
    const Round<Count> before = round;
#pragma GCC unroll 16
    for (int v = 0; v < Count; v += 2) {
      const int apart = v / Phases * Phases + v % Phases / 2;
      if constexpr (ToPhases) {
        round.vectors[apart] = pick<0, 2>(before.vectors[v], before.vectors[v + 1]);
        round.vectors[apart + kHalf] = pick<1, 2>(before.vectors[v], before.vectors[v + 1]);
      } else {
        const F32::Native a = before.vectors[apart].v, b = before.vectors[apart + kHalf].v;
        round.vectors[v].v = __builtin_shufflevector(a, b, (I / 2 + I % 2 * kLanes)...);
        round.vectors[v + 1].v = __builtin_shufflevector(a, b, ((I + kLanes) / 2 + I % 2 * kLanes)...);
      }
    }
  }
}

template <class A>
TEGULA_INLINE F32 read_widened(const Matrix<A>& a, int64_t row, int64_t k, int64_t count) {
  const A* const p = element_address(a, row, k);
  return simd::convert<F32>(a.column_step == 1 ? load(p, 0, count) : load_strided(p, a.column_step, 0, count));
}

// The rows of a in the order of the phases: in f32, or in bf16 for a decoder that rounds to that.
template <class D, class A>
TEGULA_OUTLINE void pack_in_phases(Matrix<A> a, int64_t rows, int64_t depth, char* out, int64_t pitch) {
  for (int64_t i = 0; i < rows; ++i, out += pitch) {
    for (int64_t k = 0; k < depth; k += D::kRoundDepth) {
      Round<D::kCount> round;
#pragma GCC unroll 16
      for (int v = 0; v < D::kCount; ++v) round.vectors[v] = read_widened(a, i, k + v * kLanes, kLanes);
      shuffle_phases<D::kPhases, true>(round, IndicesOf<float>{});
#pragma GCC unroll 16
      for (int v = 0; v < D::kCount; ++v) {
        if constexpr (D::kRoundsToBFloat) {
          store(reinterpret_cast<BFloat*>(out) + k + v * kLanes, BF16{as<uint32_t>(round.vectors[v])});
        } else {
          store(reinterpret_cast<float*>(out) + k + v * kLanes, round.vectors[v]);
        }
      }
    }
  }
}

// As many as leave registers for the tables and the sums.
constexpr int kDecodedColumns = kLanes == 16 ? 4 : 2;

// Serves fewer than Rows rows too, and N columns from `first` on, by computing the last again.
template <int Rows, class D, class A, int... N>
TEGULA_INLINE void stream_columns(const D& decoder, const Product<A, A, float>& p, int64_t first,
                                  const char* packed, int64_t pitch, Indices<N...>) {
  constexpr int kColumns = sizeof...(N), kChains = Rows == 1 && !D::kRoundsToBFloat ? 2 : 1;
  constexpr int kStep = D::kRoundsToBFloat ? 2 : 1;
  const int64_t columns[] = {min(first + N, p.columns - 1)...};
  const int64_t groups = p.depth / D::kGroupDepth;
  F32 totals[Rows][kColumns][kChains] = {};
  for (int64_t g = 0; g < groups; ++g) {
    const decltype(decoder.group(0, 0)) decoders[] = {decoder.group(columns[N], g)...};
#pragma GCC unroll 1
    for (int64_t r = 0; r < D::kRounds; ++r, packed += sizeof(F32) * D::kCount / kStep) {
      const auto add_column = [&](int n, const Round<D::kCount>& round) TEGULA_INLINE_LAMBDA {
#pragma GCC unroll 16
        for (int v = 0; v < D::kCount / kStep; ++v) {
          const F32* const b = round.vectors + v * kStep;
#pragma GCC unroll 4
          for (int i = 0; i < Rows; ++i) {
            const F32 a{read<F32::Native>(packed + min(i, p.rows - 1) * pitch + v * sizeof(F32))};
            F32& total = totals[i][n][v % kChains];
            if constexpr (D::kRoundsToBFloat) {
              total = add_products<BFloat>(a, rounded_pairs(b[0], b[1]), total);
            } else {
              total = multiply_add(a, b[0], total);
            }
          }
        }
      };
      (add_column(N, decoders[N](r)), ...);
    }
  }
  F32 sums[Rows][kColumns];
#pragma GCC unroll 16
  for (int place = 0; place < Rows * kColumns; ++place) {
    const F32* const chains = totals[place / kColumns][place % kColumns];
    sums[place / kColumns][place % kColumns] = kChains == 1 ? chains[0] : add(chains[0], chains[kChains - 1]);
  }
  for (int64_t n = 0; n < min(p.columns - first, kColumns); ++n) {
    if constexpr (!__is_same(decltype(decoder.tail), decltype(nullptr))) {
      for (int64_t k = groups * D::kGroupDepth; k < p.depth; k += kLanes) {
        const int64_t count = min(p.depth - k, kLanes);
        const F32 b = select(lanes_between(0, count), decoder.tail(first + n, k), F32{});
        for (int64_t i = 0; i < p.rows; ++i) sums[i][n] = multiply_add(read_widened(p.a, i, k, count), b, sums[i][n]);
      }
    }
    for (int64_t i = 0; i < p.rows; ++i) {
      float* const result = p.c + i * p.c_row_step + first + n;
      write(result, sum_lanes(sums[i][n]) + (p.accumulates ? read<float>(result) : 0));
    }
  }
}

template <int Rows, class D, class A>
TEGULA_OUTLINE void stream_rows(const D decoder, const Product<A, A, float> p, const char* packed, int64_t pitch) {
  for (int64_t first = 0; first < p.columns; first += kDecodedColumns)
    stream_columns<Rows>(decoder, p, first, packed, pitch, typename CountTo<kDecodedColumns>::Type{});
}

// Of a value that T holds exactly.
template <class T>
TEGULA_INLINE Register<T> narrowed(F32 x) {
  if constexpr (__is_same(T, BFloat)) {
    return {as<uint32_t>(x)};
  } else {
    return simd::convert<Register<T>>(x);
  }
}

template <class D, class T>
TEGULA_OUTLINE void write_columns(const D decoder, int64_t columns, int64_t depth, T* out, int64_t step) {
  const int64_t groups = depth / D::kGroupDepth;
  for (int64_t column = 0; column < columns; ++column) {
    T* to = out + column * step;
    for (int64_t g = 0; g < groups; ++g) {
      const auto round_at = decoder.group(column, g);
#pragma GCC unroll 1
      for (int64_t r = 0; r < D::kRounds; ++r, to += D::kRoundDepth) {
        Round<D::kCount> round = round_at(r);
        shuffle_phases<D::kPhases, false>(round, IndicesOf<float>{});
#pragma GCC unroll 16
        for (int v = 0; v < D::kCount; ++v) {
          if constexpr (!D::kRoundsToBFloat) {
            store(to + v * kLanes, narrowed<T>(round.vectors[v]));
          } else if (v % 2 == 0) {
            write(to + v * kLanes, rounded_pairs(round.vectors[v], round.vectors[v + 1]).v);
          }
        }
      }
    }
    if constexpr (!__is_same(decltype(decoder.tail), decltype(nullptr))) {
      for (int64_t k = groups * D::kGroupDepth; k < depth; k += kLanes, to += kLanes)
        store(to, narrowed<T>(decoder.tail(column, k)));
    }
  }
}

}  // namespace detail

// Where `streams`, does all of a product of at most kMostStreamedRows rows, with the lanes summed
// last. Otherwise only writes b to `scratch`. Gives what is left to do.
//
// `scratch` is aligned to a line, and holds `decoded_scratch_bytes`.
template <class D, class A>
TEGULA_INLINE Product<A, A, float> decoded(bool streams, const D& decoder, Product<A, A, float> p, char* scratch) {
  using namespace detail;
  p.depth = max(p.depth, 0);
  const int64_t step = pitch_bytes<int64_t>(p.depth * sizeof(A)) / sizeof(A);
  p.b = {reinterpret_cast<A*>(scratch), 1, step};
  if (p.rows <= 0 || p.columns <= 0) return p;
  if (!streams) {
    write_columns(decoder, p.columns, p.depth, reinterpret_cast<A*>(scratch), step);
    return p;
  }
  const int64_t pitch = pitch_bytes<int64_t>(p.depth * sizeof(float));
  pack_in_phases<D>(p.a, p.rows, p.depth / D::kGroupDepth * D::kGroupDepth, scratch, pitch);
  if (p.rows == 1) {
    stream_rows<1>(decoder, p, scratch, pitch);
  } else {
    stream_rows<kMostStreamedRows>(decoder, p, scratch, pitch);
  }
  p.rows = 0;
  return p;
}

}  // namespace tegula::simd
