// A few rows of a by a transposed b, as when a linear layer takes one token.
//
// Reading b is then all the work, so it is streamed along its columns and never packed.
#pragma once

#include "matmul_words.h"
#include "matrix.h"

namespace tegula::simd::detail {

// On Zen 4, with 4096 x 4096 weights, streaming was faster than packing up to 4 rows; it was not
// for 8 rows of bytes or 16 of floats.
constexpr int kMostStreamedRows = 4;

// Short columns make poor streams. For bytes at a depth of 512, summing the lanes ate the gain.
template <class T>
constexpr int kLeastStreamedDepth = sizeof(T) == 1 ? 1024 : 512;

// The depth that one vector of words covers.
template <class T, class C>
constexpr int kStreamStep = Vector<C>::kSize * kGroup<T>;

// The lanes lie along the depth and are summed last, which changes the order of a float sum. From
// the cache, that takes under half the time of transposing b.
template <class A, class B, class C>
TEGULA_OUTLINE void multiply_by_dots(int64_t rows, int64_t columns, int64_t depth, const A* a,
                                     int64_t a_row_step, const B* b, int64_t b_column_step, C* c,
                                     int64_t c_row_step, bool accumulates) {
  constexpr int kColumns = 4;  // Enough totals to cover the latency of adding to one.
  C corrections[kMostStreamedRows] = {};
  if constexpr (kFlipsB<A, B>) {
    for (int64_t i = 0; i < rows; ++i) {
      const auto* words = reinterpret_cast<const int32_t*>(a + i * a_row_step);
      corrections[i] = flip_correction<A>(words, depth / kByteGroup);
    }
  }
  for (int64_t j = 0; j < columns; j += kColumns) {
    const int64_t count = min(columns - j, kColumns);
    for (int64_t i = 0; i < rows; ++i) {
      Vector<C> totals[kColumns] = {};
      for (int64_t k = 0; k < depth; k += kStreamStep<A, C>) {
        const Vector<C> left = read_words_along<C>(a + i * a_row_step + k);
        const B* column = b + j * b_column_step + k;
#pragma GCC unroll 4
        for (int n = 0; n < kColumns; ++n) {
          // Without this, four rows took twice as long.
          prefetch(lane_address<B>(column, kColumns, b_column_step));
          const Vector<C> right = flip_if<kFlipsB<A, B>>(read_words_along<C>(column));
          totals[n] = add_products<A>(left, right, totals[n]);
          column += n + 1 < count ? b_column_step : 0;
        }
      }
      const C sums[] = {sum_lanes(totals[0]), sum_lanes(totals[1]), sum_lanes(totals[2]),
                        sum_lanes(totals[3])};
      for (int64_t n = 0; n < count; ++n) {
        C* result = c + i * c_row_step + j + n;
        write<C>(result, sums[n] + corrections[i] + (accumulates ? read<C>(result) : 0));
      }
    }
  }
}

// This keeps the order of a float sum, by transposing each square of b in registers.
template <class T, class C>
TEGULA_OUTLINE void multiply_by_squares(int64_t rows, int64_t columns, int64_t depth, const T* a,
                                        int64_t a_row_step, const T* b, int64_t b_column_step, C* c,
                                        int64_t c_row_step, bool accumulates) {
  constexpr int kSize = Vector<C>::kSize, kStep = kStreamStep<T, C>;
  constexpr int kAhead = 512 / sizeof(T);  // Up to 25% less time than without prefetching.
  for (int64_t j = 0; j < columns; j += kSize) {
    const int64_t count = min(columns - j, kSize);
    alignas(64) C totals[kMostStreamedRows][kLanes];
    for (int64_t i = 0; i < rows; ++i) {
      store(totals[i], load(c + i * c_row_step + j, 0, accumulates ? count : 0));
    }
    for (int64_t k = 0; k < depth; k += kStep) {
      // Past the end of these columns come the next ones.
      const int64_t wrap = k + kAhead < depth ? 0 : kSize * b_column_step - depth;
      const void* ahead = lane_address<T>(b, j * b_column_step + k + kAhead + wrap);
#pragma GCC unroll 16
      for (int n = 0; n < kSize; ++n) prefetch(lane_address<T>(ahead, n, b_column_step));

      Vector<C> square[kSize];
      read_square(b + j * b_column_step + k, b_column_step, count - 1, square, IndicesOf<C>{});
      for (int64_t i = 0; i < rows; ++i) {
        alignas(64) C widened[kSize];
        auto* words = reinterpret_cast<const C*>(a + i * a_row_step + k);
        if constexpr (!kFillsWords<T>) {
          write(widened, read_words_along<C>(a + i * a_row_step + k).v);
          words = widened;
        }
        Vector<C> total{read<Native<C>>(totals[i])};
#pragma GCC unroll 16
        for (int n = 0; n < kSize; ++n) {
          total = add_products<T>(broadcast(read<C>(words + n)), square[n], total);
        }
        write(totals[i], total.v);
      }
    }
    for (int64_t i = 0; i < rows; ++i) store(c + i * c_row_step + j, load(totals[i]), count);
  }
}

// Takes as much of the depth as it can, and returns how much.
template <bool Reorders, class A, class B, class C>
TEGULA_INLINE int64_t multiply_streaming(int64_t rows, int64_t columns, int64_t depth, Matrix<A> a,
                                         const Matrix<B>& b, C* c, int64_t c_row_step,
                                         bool accumulates, char* scratch) {
  if (rows > kMostStreamedRows || depth < kLeastStreamedDepth<A> || b.row_step != 1 ||
      b.column_step == 1)
    return 0;
  depth &= -kStreamStep<A, C>;
  if (a.column_step != 1) {
    A* copy = reinterpret_cast<A*>(scratch);
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t k = 0; k < depth; ++k)
        write(copy + i * depth + k, read<A>(element_address(a, i, k)));
    }
    a = {copy, depth, 1};
  }
  if constexpr (Reorders || !kIsFloat<C>) {
    multiply_by_dots(rows, columns, depth, a.data, a.row_step, b.data, b.column_step, c, c_row_step,
                     accumulates);
  } else {
    multiply_by_squares(rows, columns, depth, a.data, a.row_step, b.data, b.column_step, c,
                        c_row_step, accumulates);
  }
  return depth;
}

}  // namespace tegula::simd::detail
