// Copies the operands of a matrix product into the words that tiles read.
//
// A packed b is a sequence of panels, each [words][kPanelWidth]. Members past the depth are zero on
// both sides. Lanes past the last column hold anything, since their results are dropped.
#pragma once

#include "matmul_tile.h"

namespace tegula::simd::detail {

// The time to pack one vector, in multiply-add instructions: 4.6 when transposing on Zen 4.
constexpr int kPackWork = 4;

template <class C, class B>
using PackFunction = void (*)(const Matrix<B>& b, int64_t depth, int64_t columns, C* packed,
                              Prefetcher&);

// Where the first word of a column goes.
template <class C>
TEGULA_INLINE C* packed_column(C* packed, int64_t words, uint64_t column) {
  return packed + column / kPanelWidth<C> * kPanelWidth<C> * words + column % kPanelWidth<C>;
}

// For any steps, and for the edges that the faster ways leave: from a word and a column onwards.
template <class C, class B, bool Flips>
TEGULA_OUTLINE void pack_corner(const Matrix<B>& b, int64_t depth, int64_t columns, C* packed,
                                int64_t first_word, int64_t first_column) {
  constexpr int kSize = Vector<C>::kSize;
  const int64_t words = ceil_div(depth, kGroup<B>);
  for (int64_t j = first_column; j < columns; j += kSize) {
    const B* column = element_address(b, 0, j);
    C* out = packed_column(packed, words, j);
    for (int64_t word = first_word; word < words; ++word) {
      const int64_t k = word * kGroup<B>;
      const auto x = gather_words<C>(column + row_offset(b, k), b.column_step,
                                     min(columns - j, kSize), b.row_step, depth - k);
      write(out + word * kPanelWidth<C>, flip_if<Flips>(x).v);
    }
  }
}

template <class C, class B, bool Flips>
TEGULA_OUTLINE void pack_strided(const Matrix<B>& b, int64_t depth, int64_t columns, C* packed,
                                 Prefetcher&) {
  pack_corner<C, B, Flips>(b, depth, columns, packed, 0, 0);
}

// One word for each column of a panel, if whole registers of narrow elements can be interleaved.
// That takes half the instructions of a vector at a time.
template <bool Flips, class C, class B>
TEGULA_INLINE bool pack_whole_rows(const B* in, int64_t row_step, C* out) {
#ifdef TEGULA_AVX512
  const auto row = [&](int i, int column) {
    return _mm512_loadu_si512(in + i * row_step + column);
  };
  const auto put = [&](int v, __m512i words) {
    write(out + v * kLanes, flip_if<Flips>(Vector<C>{(Native<C>)words}).v);
  };
  const auto lane = lane_numbers<uint32_t>();
  if constexpr (kFillsWords<B> && kGroup<B> == 2) {
    const auto order = lane | (lane + 32) << 16;
    for (int half = 0; half < 2; ++half) {
      const __m512i even = row(0, 32 * half), odd = row(1, 32 * half);
      put(2 * half, _mm512_permutex2var_epi16(even, (__m512i)order, odd));
      put(2 * half + 1, _mm512_permutex2var_epi16(even, (__m512i)(order + 0x100010), odd));
    }
    return true;
  } else if constexpr (kGroup<B> == 4) {
    // Interleaving stays within 128-bit parts, so each first gets its share of every vector.
    const auto dealt = [&](int i) {
      return _mm512_permutexvar_epi32((__m512i)(lane % 4 * 4 + lane / 4), row(i, 0));
    };
    const __m512i r0 = dealt(0), r1 = dealt(1), r2 = dealt(2), r3 = dealt(3);
    const __m512i low01 = _mm512_unpacklo_epi8(r0, r1), high01 = _mm512_unpackhi_epi8(r0, r1);
    const __m512i low23 = _mm512_unpacklo_epi8(r2, r3), high23 = _mm512_unpackhi_epi8(r2, r3);
    put(0, _mm512_unpacklo_epi16(low01, low23)), put(1, _mm512_unpackhi_epi16(low01, low23));
    put(2, _mm512_unpacklo_epi16(high01, high23)), put(3, _mm512_unpackhi_epi16(high01, high23));
    return true;
  }
#else
  (void)in, (void)row_step, (void)out;
#endif
  return false;
}

// For a column step of 1.
template <class C, class B, bool Flips>
TEGULA_OUTLINE void pack_rows(const Matrix<B>& b, int64_t depth, int64_t columns, C* packed,
                              Prefetcher& prefetcher) {
  constexpr int kSize = Vector<C>::kSize, kWidth = kPanelWidth<C>, kBand = 4;
  const int64_t words = ceil_div(depth, kGroup<B>), whole_words = depth / kGroup<B>;
  const int64_t whole_columns = columns & -kSize, row_step = b.row_step;
  int64_t offsets[kTileVectors];
  for (int v = 0; v < kTileVectors; ++v) offsets[v] = column_offset(b, v * kSize);
  // A band of a few rows at a time reads along them, as the hardware's prefetcher expects. Each
  // line is used up at once: rows 4 KB apart share a set of L1, and would evict one another.
  for (int64_t band = 0; band < whole_words; band += kBand) {
    const int64_t height = min(whole_words - band, kBand);
    for (int64_t j = 0; j < whole_columns; j += kWidth) {
      prefetcher.advance(kBand * kTileVectors * kPackWork);
      const B* in = element_address(b, band * kGroup<B>, j);
      C* out = packed_column(packed, words, j) + band * kWidth;
      for (int64_t word = 0; word < height; ++word, in += kGroup<B> * row_step, out += kWidth) {
        if (j + kWidth <= whole_columns && b.block_width == 0 &&
            pack_whole_rows<Flips>(in, row_step, out))
          continue;
#pragma GCC unroll 4
        for (int v = 0; v < kTileVectors; ++v) {
          if (j + v * kSize == whole_columns) break;
          write(out + v * kSize, flip_if<Flips>(read_words_across<C>(in + offsets[v], row_step)).v);
        }
      }
    }
  }
  if (whole_words < words)
    pack_corner<C, B, Flips>(b, depth, whole_columns, packed, whole_words, 0);
  if (whole_columns < columns)
    pack_corner<C, B, Flips>(b, depth, columns, packed, 0, whole_columns);
}

template <bool Flips, class C, class B, int... I>
TEGULA_INLINE void pack_square(const B* in, int64_t column_step, int64_t last, C* out,
                               Indices<I...> indices) {
  Vector<C> square[sizeof...(I)];
  read_square(in, column_step, last, square, indices);
  (write(out + I * kPanelWidth<C>, flip_if<Flips>(square[I]).v), ...);
}

// For a row step of 1.
template <class C, class B, bool Flips>
TEGULA_OUTLINE void pack_columns(const Matrix<B>& b, int64_t depth, int64_t columns, C* packed,
                                 Prefetcher& prefetcher) {
  constexpr int kSize = Vector<C>::kSize;
  const int64_t words = ceil_div(depth, kGroup<B>), column_step = b.column_step;
  const int64_t whole_words = depth < kSize * kGroup<B> ? 0 : depth / kGroup<B>;
  for (int64_t j = 0; j < columns; j += kSize) {
    const B* in = b.data + j * column_step;
    C* out = packed_column(packed, words, j);
    for (int64_t next = 0; next < whole_words; next += kSize) {
      const int64_t word = min(next, whole_words - kSize);  // The last square may overlap.
      prefetcher.advance(kSize * kPackWork);
      pack_square<Flips>(in + word * kGroup<B>, column_step, columns - j - 1,
                         out + word * kPanelWidth<C>, IndicesOf<C>{});
    }
  }
  if (whole_words < words) pack_corner<C, B, Flips>(b, depth, columns, packed, whole_words, 0);
}

// For blocks along the depth. The squares of a block lie one after another.
template <class C, class B, bool Flips>
TEGULA_OUTLINE void pack_deep_blocks(const Matrix<B>& b, int64_t depth, int64_t columns, C* packed,
                                     Prefetcher& prefetcher) {
  constexpr int kSize = Vector<C>::kSize;
  const int64_t words = ceil_div(depth, kGroup<B>), whole_words = depth / kGroup<B> & -kSize;
  const int64_t column_step = b.column_step, second = row_offset(b, kSize * kGroup<B> / 2);
  for (int64_t word = 0; word < whole_words; word += kSize) {
    for (int64_t j = 0; j < columns; j += kSize) {
      prefetcher.advance(kSize * kPackWork);
      const B* in = element_address(b, word * kGroup<B>, j);
      Vector<C> square[kSize];
#pragma GCC unroll 16
      for (int n = 0; n < kSize; in += j + ++n < columns ? column_step : 0)
        square[n] = read_words_in_halves<C>(in, second);
      transpose(square, IndicesOf<C>{});
      C* const out = packed_column(packed, words, j) + word * kPanelWidth<C>;
#pragma GCC unroll 16
      for (int n = 0; n < kSize; ++n) write(out + n * kPanelWidth<C>, flip_if<Flips>(square[n]).v);
    }
  }
  if (whole_words < words) pack_corner<C, B, Flips>(b, depth, columns, packed, whole_words, 0);
}

// One row of a. It writes whole vectors.
template <class C, class A>
TEGULA_OUTLINE void pack_row(const A* row, int64_t step, int64_t depth, C* packed) {
  constexpr int kSize = Vector<C>::kSize, kElements = kSize * kGroup<A>;
  for (int64_t k = 0; k < depth; k += kElements, packed += kSize) {
    const A* in = row + k * step;
    alignas(64) Bits<A> copy[kElements];
    if (step != 1 || k + kElements > depth) {
      __builtin_memset(copy, 0, sizeof copy);
      const int64_t count = min(depth - k, kElements);
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) copy[i] = read<Bits<A>>(in + i * step);
      in = reinterpret_cast<const A*>(copy);
    }
    write(packed, read_words_along<C>(in).v);
  }
}

template <class C, class A, int... I>
TEGULA_INLINE void pack_square_of_rows(const A* in, int64_t step, C* out, int64_t pitch,
                                       Indices<I...> indices) {
  Vector<C> square[] = {read_words_across<C>(in + I * kGroup<A> * step, step)...};
  transpose(square, indices);
  (write(out + I * pitch, square[I].v), ...);
}

// As pack_row, for `rows` rows of an a whose row step is 1. They are `pitch` words apart.
template <class C, class A>
TEGULA_OUTLINE void pack_transposed_rows(const A* first, int64_t step, int64_t rows, int64_t depth,
                                         C* packed, int64_t pitch) {
  constexpr int kSize = Vector<C>::kSize, kElements = kSize * kGroup<A>;
  const int64_t whole_rows = rows & -kSize, whole_depth = depth & -kElements;
  for (int64_t k = 0; k < whole_depth; k += kElements) {
    for (int64_t i = 0; i < whole_rows; i += kSize)
      pack_square_of_rows(first + (k * step + i), step, packed + (i * pitch + k / kGroup<A>), pitch,
                          IndicesOf<C>{});
  }
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t done = i < whole_rows ? whole_depth : 0;
    pack_row(first + (done * step + i), step, depth - done,
             packed + (i * pitch + done / kGroup<A>));
  }
}

}  // namespace tegula::simd::detail
