#pragma once

#include "load_store.h"
#include "matrix.h"

namespace tegula::simd::detail {

// Fetches a matrix in the order of its addresses, a few lines at a time, so that the memory system
// is busy all through some other work. A burst would stall that work instead.
class Prefetcher {
 public:
  // Spreads the matrix over `work`, in any unit. It skips one that has no contiguous runs.
  template <class T>
  TEGULA_INLINE void start(const Matrix<T>& matrix, int64_t rows, int64_t columns, int64_t work) {
    int64_t length = 0, step = 0;
    if (matrix.block_width > 0) {
      if (matrix.row_step != matrix.block_width) return;
      runs_ = ceil_div(columns, matrix.block_width);
      length = rows * matrix.block_width, step = matrix.block_step;
    } else if (matrix.block_height > 0) {
      if (matrix.column_step != matrix.block_height) return;
      runs_ = ceil_div(rows, matrix.block_height);
      length = columns * matrix.block_height, step = matrix.block_step;
    } else if (matrix.column_step == 1) {
      runs_ = rows, length = columns, step = matrix.row_step;
    } else if (matrix.row_step == 1) {
      runs_ = columns, length = rows, step = matrix.column_step;
    }
    const auto address = reinterpret_cast<uintptr_t>(matrix.data);
    run_bytes_ = length * sizeof(T), step_bytes_ = step * sizeof(T);
    line_ = address & -uintptr_t{kLineBytes}, run_end_ = address + run_bytes_;
    rate_ = ceil_div(runs_ * ceil_div(run_end_ - line_, kLineBytes) * kRateScale, work);
  }

  TEGULA_INLINE bool is_done() const { return runs_ == 0; }

  // Rounding up gives equal work equal trip counts, which the branch predictor learns.
  TEGULA_INLINE void advance(int64_t work) {
    if (is_done()) return;
    uintptr_t line = line_;
#pragma GCC unroll 1
    for (int64_t lines = ceil_div(work * rate_, kRateScale); lines > 0; --lines) {
      prefetch(reinterpret_cast<const void*>(line));
      line += kLineBytes;
      if (line < run_end_) continue;
      if (--runs_ == 0) break;
      run_end_ += step_bytes_;
      line = (run_end_ - run_bytes_) & -uintptr_t{kLineBytes};
    }
    line_ = line;
  }

 private:
  static constexpr int64_t kRateScale = 1 << 12;

  int64_t runs_ = 0;
  int64_t rate_ = 0;  // Lines for each kRateScale of work.
  uintptr_t line_ = 0, run_end_ = 0, run_bytes_ = 0, step_bytes_ = 0;
};

}  // namespace tegula::simd::detail
