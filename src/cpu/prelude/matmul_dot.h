// A few rows of bytes by a transposed b, as dot products along the depth.
//
// Transposing b would take longer than reading it. Only integers can avoid that, since their sums
// are the same in any order.
#pragma once

#include "matmul_words.h"
#include "matrix.h"

namespace tegula::simd::detail {

// On Zen 4, with 4096 x 4096 weights and the depth uncut, this took 0.6 of the time of transposing
// for one row, 0.75 for four and more for eight. At a depth of 512, summing the lanes ate the gain.
constexpr int kMostDotRows = 4;
constexpr int kLeastDotDepth = 1024;

// The depth that one vector covers.
constexpr int kDotStep = kLanes * kByteGroup;

// Both operands are contiguous along the depth, which is a multiple of kDotStep.
template <class A, class B>
TEGULA_OUTLINE void multiply_by_dots(int64_t rows, int64_t columns, int64_t depth, const A* a,
                                     int64_t a_row_step, const B* b, int64_t b_column_step,
                                     int32_t* c, int64_t c_row_step, bool accumulates) {
  constexpr int kColumns = 4;  // Enough totals to cover the latency of adding to one.
  uint32_t corrections[kMostDotRows] = {};
  if constexpr (kFlipsB<A, B>) {
    for (int64_t i = 0; i < rows; ++i) {
      const auto* words = reinterpret_cast<const int32_t*>(a + i * a_row_step);
      corrections[i] = flip_correction<A>(words, depth / kByteGroup);
    }
  }
  for (int64_t j = 0; j < columns; j += kColumns) {
    const int64_t count = min(columns - j, kColumns);
    for (int64_t i = 0; i < rows; ++i) {
      I32 totals[kColumns] = {};
      for (int64_t k = 0; k < depth; k += kDotStep) {
        const I32 left = read_words_along<int32_t>(a + i * a_row_step + k);
        const B* column = b + j * b_column_step + k;
#pragma GCC unroll 4
        for (int n = 0; n < kColumns; ++n) {
          // Without this, four rows took twice as long.
          prefetch(lane_address<B>(column, kColumns, b_column_step));
          const I32 right = flip_if<kFlipsB<A, B>>(read_words_along<int32_t>(column));
          totals[n] = add_products<A>(left, right, totals[n]);
          column += n + 1 < count ? b_column_step : 0;
        }
      }
      const uint32_t sums[] = {sum_lanes(totals[0]), sum_lanes(totals[1]), sum_lanes(totals[2]),
                               sum_lanes(totals[3])};
      for (int64_t n = 0; n < count; ++n) {
        int32_t* result = c + i * c_row_step + j + n;
        write(result, sums[n] + corrections[i] + (accumulates ? read<uint32_t>(result) : 0));
      }
    }
  }
}

}  // namespace tegula::simd::detail
