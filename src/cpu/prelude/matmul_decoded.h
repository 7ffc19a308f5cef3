// Products whose b comes from a Decoder.
#pragma once

#include "decoder.h"
#include "matrix.h"

namespace tegula::simd {

namespace detail {

// Of a value that T holds exactly.
template <class T>
TEGULA_INLINE Register<T> narrowed(F32 x) {
  if constexpr (__is_same(T, BFloat)) {
    return {as<uint32_t>(x)};
  } else {
    return simd::convert<Register<T>>(x);
  }
}

// The rows of a, in the form and the order of the decoder's vectors.
template <class D, class A>
TEGULA_OUTLINE void pack_as_decoded(Matrix<A> a, int64_t rows, int64_t depth, char* out,
                                    int64_t pitch) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t turn = 0; turn < depth / D::kRoundDepth; ++turn) {
      const A* in = element_address(a, i, turn * D::kRoundDepth);
      A copy[D::kRoundDepth];
      if (a.column_step != 1) {
#pragma GCC unroll 1
        for (int64_t k = 0; k < D::kRoundDepth; ++k) copy[k] = read<A>(in + k * a.column_step);
        in = copy;
      }
      Round<D::kCount> round;
#pragma GCC unroll 16
      for (int64_t v = 0; v < D::kCount; ++v) {
        const A* const first = in + v * D::kVectorDepth;
        round.vectors[v] =
            D::kIsPaired ? F32{read<F32::Native>(first)} : simd::convert<F32>(load(first));
      }
      D::template shuffle<true>(round);
      __builtin_memcpy(out + i * pitch + turn * sizeof round, &round, sizeof round);
    }
  }
}

// As many as leave registers for the tables and the sums.
constexpr int kDecodedColumns = kLanes == 16 ? 4 : 2;

// Serves fewer than Rows rows too, and N columns from `first` on, by computing the last again.
template <int Rows, class D, class A, int... N>
TEGULA_INLINE void stream_columns(const D& decoder, const Product<A, A, float>& p, int64_t first,
                                  const char* packed, int64_t pitch, RowBatch<by_add, F32>* sums,
                                  Indices<N...>) {
  constexpr int kColumns = sizeof...(N), kChains = Rows == 1 ? 2 : 1;
  const int64_t columns[] = {min(first + N, p.columns - 1)...};
  const int64_t groups = p.depth / D::kGroupDepth;
  F32 totals[Rows][kColumns][kChains] = {};
  for (int64_t g = 0; g < groups; ++g) {
    const decltype(decoder.group(0, 0)) decoders[] = {decoder.group(columns[N], g)...};
#pragma GCC unroll 1
    for (int64_t r = 0; r < D::kRounds; ++r, packed += sizeof(F32) * D::kCount) {
      const auto add_column = [&](int n, const Round<D::kCount>& round) TEGULA_INLINE_LAMBDA {
#pragma GCC unroll 16
        for (int v = 0; v < D::kCount; ++v) {
#pragma GCC unroll 4
          for (int i = 0; i < Rows; ++i) {
            const F32 a{read<F32::Native>(packed + min(i, p.rows - 1) * pitch + v * sizeof(F32))};
            F32& total = totals[i][n][v % kChains];
            total = D::kIsPaired ? add_products<BFloat>(a, round.vectors[v], total)
                                 : multiply_add(a, round.vectors[v], total);
          }
        }
      };
      (add_column(N, decoders[N](r)), ...);
    }
  }
#pragma GCC unroll 16
  for (int place = 0; place < Rows * kColumns; ++place) {
    const F32* const chains = totals[place / kColumns][place % kColumns];
    sums[place / kColumns][first % kLanes + place % kColumns] =
        kChains == 1 ? chains[0] : add(chains[0], chains[kChains - 1]);
  }
}

template <class D, class A>
TEGULA_INLINE void add_tail(const D& decoder, const Product<A, A, float>& p, int64_t column,
                            RowBatch<by_add, F32>* sums) {
  for (int64_t k = p.depth / D::kGroupDepth * D::kGroupDepth; k < p.depth; k += kLanes) {
    const int64_t count = min(p.depth - k, kLanes);
    const F32 b = select(lanes_between(0, count), decoder.tail(column, k), F32{});
    for (int64_t i = 0; i < p.rows; ++i) {
      const auto a = load_strided(element_address(p.a, i, k), p.a.column_step, 0, count);
      F32& sum = sums[i][column % kLanes];
      sum = multiply_add(simd::convert<F32>(a), b, sum);
    }
  }
}

// The lanes of a vector's worth of columns are summed together, which a shallow product needs.
template <int Rows, class D, class A>
TEGULA_OUTLINE void stream_rows(const D decoder, const Product<A, A, float> p, const char* packed,
                                int64_t pitch) {
  RowBatch<by_add, F32> sums[Rows];
  for (int64_t first = 0; first < p.columns; first += kLanes) {
    const int64_t count = min(p.columns - first, kLanes);
    for (int64_t n = 0; n < count; n += kDecodedColumns)
      stream_columns<Rows>(decoder, p, first + n, packed, pitch, sums,
                           typename CountTo<kDecodedColumns>::Type{});
    if constexpr (D::kHasTail) {
      for (int64_t n = 0; n < count && p.depth % D::kGroupDepth != 0; ++n)
        add_tail(decoder, p, first + n, sums);
    }
#pragma GCC unroll 1
    for (int64_t i = 0; i < p.rows; ++i) {
      float* const results = p.c + i * p.c_row_step + first;
      store(results, add(sums[i].totals(), p.accumulates ? load(results, 0, count) : F32{}), count);
    }
  }
}

template <class D, class T>
TEGULA_OUTLINE void write_columns(const D decoder, int64_t columns, int64_t depth, T* out,
                                  int64_t step) {
  const int64_t groups = depth / D::kGroupDepth;
  for (int64_t column = 0; column < columns; ++column) {
    T* to = out + column * step;
    for (int64_t g = 0; g < groups; ++g) {
      const auto round_at = decoder.group(column, g);
#pragma GCC unroll 1
      for (int64_t r = 0; r < D::kRounds; ++r, to += D::kRoundDepth) {
        Round<D::kCount> round = round_at(r);
        D::template shuffle<false>(round);
#pragma GCC unroll 16
        for (int v = 0; v < D::kCount; ++v) {
          T* const first = to + int64_t{v} * D::kVectorDepth;
          D::kIsPaired ? write(first, round.vectors[v].v)
                       : store(first, narrowed<T>(round.vectors[v]));
        }
      }
    }
    if constexpr (D::kHasTail) {
      for (int64_t k = groups * D::kGroupDepth; k < depth; k += kLanes, to += kLanes)
        store(to, narrowed<T>(decoder.tail(column, k)));
    }
  }
}

}  // namespace detail

// Where `streams`, does all of a product of at most kMostStreamedRows rows, with the lanes summed
// last. Otherwise only writes b to `scratch`. Leaves the rest in `p`.
//
// `scratch` is aligned to a line, and holds `decoded_scratch_bytes`.
template <class D, class A>
TEGULA_INLINE void decode(bool streams, const D& decoder, Product<A, A, float>& p, char* scratch) {
  using namespace detail;
  p.depth = max(p.depth, 0);
  const int64_t step = pitch_bytes<int64_t>(p.depth * sizeof(A)) / sizeof(A);
  p.b = {reinterpret_cast<A*>(scratch), 1, step};
  if (p.rows <= 0 || p.columns <= 0) return;
  if (!streams) {
    write_columns(decoder, p.columns, p.depth, reinterpret_cast<A*>(scratch), step);
    return;
  }
  const int64_t pitch = pitch_bytes<int64_t>(p.depth * sizeof(float));
  pack_as_decoded<D>(p.a, p.rows, p.depth / D::kGroupDepth * D::kGroupDepth, scratch, pitch);
  if (p.rows == 1) {
    stream_rows<1>(decoder, p, scratch, pitch);
  } else {
    stream_rows<kMostStreamedRows>(decoder, p, scratch, pitch);
  }
  p.rows = 0;
}

}  // namespace tegula::simd
