// Copies a tile from global to shared memory, asynchronously where its alignment allows.
#pragma once

#include "index.h"

namespace tegula::simt {

// Starts to copy `rows` by `columns` elements, at most `Rows` by `Columns`, to a tile whose aligned
// rows lie `Pitch` apart. Each row may be followed by zeros up to a multiple of 16 bytes. All
// `Threads` threads call this; the tile is ready once they have committed, waited and met.
template <int Threads, int Rows, int Columns, int Pitch, class T>
TEGULA_DEVICE void copy_tile(T* tile, const T* source, int64_t row_stride, int64_t column_stride,
                             int rows, int columns) {
  constexpr int kRun = 16 / sizeof(T);
  constexpr int kAlong = (Columns + kRun - 1) / kRun, kAcross = Threads / kAlong;
  static_assert(kAcross > 0 && Pitch % kRun == 0 && kAlong * kRun <= Pitch);
  const int thread = thread_index();
  if (column_stride != 1 || row_stride % kRun != 0 || !is_aligned(source, 16)) {
    TEGULA_UNROLL_TWICE
    for (int i = thread; i < rows * Columns; i += Threads) {
      const int row = i / Columns, column = i % Columns;
      if (column < columns)
        tile[row * Pitch + column] = source[row * row_stride + column * column_stride];
    }
    return;
  }
  // A thread keeps to one column, so its addresses differ only by multiples of the strides.
  const int first_row = thread / kAlong, column = thread % kAlong * kRun;
  if (first_row >= kAcross || column >= columns) return;
  const int left = columns - column;
  const int bytes = left < kRun ? left * int(sizeof(T)) : 16;
  T* const to = tile + first_row * Pitch + column;
  const T* const from = ptx::opaque(source + first_row * row_stride + column);
  const auto copy_rows = [&](int count) {
    TEGULA_UNROLL
    for (int row = 0; row < Rows; row += kAcross) {
      if (count - row >= kAcross || first_row < count - row)
        ptx::copy_async(to + row * Pitch, from + row * row_stride, bytes);
    }
  };
  rows == Rows ? copy_rows(Rows) : copy_rows(rows);
}

}  // namespace tegula::simt
