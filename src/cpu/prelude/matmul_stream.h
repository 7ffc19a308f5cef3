// Products of a few rows, as when a linear layer takes one token.
//
// Reading b is then all the work, so it is read once, in the order that it lies in, and never
// packed.
#pragma once

#include "matmul_pack.h"

namespace tegula::simd {

namespace detail {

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
  // Those that are taken together lie far apart, so that each stream runs on into the next column.
  const int64_t gap = ceil_div(columns, kColumns);
  for (int64_t j = 0; j < gap; ++j) {
    const int64_t count = ceil_div(columns - j, gap);
    const B* starts[kColumns];
#pragma GCC unroll 4
    for (int n = 0; n < kColumns; ++n)
      starts[n] = b + (j + min(n, count - 1) * gap) * b_column_step;
    for (int64_t i = 0; i < rows; ++i) {
      Vector<C> totals[kColumns] = {};
      const auto add_up = [&](bool prefetches) TEGULA_INLINE_LAMBDA {
        for (int64_t k = 0; k < depth; k += kStreamStep<A, C>) {
          const Vector<C> left = read_words_along<C>(a + i * a_row_step + k);
#pragma GCC unroll 4
          for (int n = 0; n < kColumns; ++n) {
            if (prefetches) prefetch(lane_address<B>(starts[n] + k, 1, b_column_step));
            const Vector<C> right = flip_if<kFlipsB<A, B>>(read_words_along<C>(starts[n] + k));
            totals[n] = add_products<A>(left, right, totals[n]);
          }
        }
      };
      // Without prefetches, four rows took twice as long. One row is a tenth faster without.
      rows > 1 ? add_up(true) : add_up(false);
      const C sums[] = {sum_lanes(totals[0]), sum_lanes(totals[1]), sum_lanes(totals[2]),
                        sum_lanes(totals[3])};
      for (int64_t n = 0; n < count; ++n) {
        C* result = c + i * c_row_step + j + n * gap;
        write<C>(result, sums[n] + corrections[i] + (accumulates ? read<C>(result) : 0));
      }
    }
  }
}

// A short run of memory, such as a tile of attention's keys, ends before the processor has learnt
// to fetch ahead. On Zen 5, half this distance took a sixth more time, and so did twice it.
constexpr int kAheadBytes = 8192;

// Fetches that much, in runs of `length` elements that lie `step` apart, and gives their count.
template <class T>
TEGULA_INLINE int64_t prefetch_first_runs(const T* first, int64_t length, int64_t step) {
  const int64_t runs = ceil_div(kAheadBytes, length * sizeof(T));
  for (int64_t run = 0; run < runs; ++run) {
    for (int64_t at = 0; at < length; at += kLineBytes / sizeof(T))
      prefetch_soon(first, run * step + at);
  }
  return runs;
}

// As `multiply_by_dots`, for short columns, of which a vector's worth have their lanes summed
// together. The rows of a share the prefetching, so that it does not come in bursts.
template <class T, int... N>
TEGULA_OUTLINE void multiply_by_short_dots(const Product<T, T, float> p, Indices<N...>) {
  const int64_t step = p.b.column_step, ahead = prefetch_first_runs(p.b.data, p.depth, step) * step;
  for (int64_t first = 0; first < p.columns; first += kLanes) {
    const int64_t count = min(p.columns - first, kLanes);
    for (int64_t i = 0; i < p.rows; ++i) {
      RowBatch<by_add, F32> sums;
      for (int64_t k = 0; k < p.depth; k += kStreamStep<T, float>) {
        const F32 left = read_words_along<float>(element_address(p.a, i, 0) + k);
        const T* column = p.b.data + first * step + k;
        for (int64_t n = i; n < kLanes; n += p.rows) prefetch_soon(column, ahead + n * step);
        ((sums[N] = add_products<T>(left, read_words_along<float>(column), sums[N]),
          column += N + 1 < count ? step : 0),
         ...);
      }
      float* const results = p.c + i * p.c_row_step + first;
      store(results, add(sums.totals(), p.accumulates ? load(results, 0, count) : F32{}), count);
    }
  }
}

// As `multiply_by_short_dots`, for blocks along the depth. Each block of a band is one stream.
template <class T, int... N>
TEGULA_OUTLINE void multiply_by_deep_blocks(const Product<T, T, float> p, Indices<N...>) {
  constexpr int kStep = kStreamStep<T, float>, kBand = 128;
  const int64_t step = p.b.column_step, second = row_offset(p.b, kStep / 2);
  alignas(64) float left[kMostStreamedRows][kBand];
  for (int64_t top = 0; top < p.depth; top += kBand) {
    const int64_t height = min(p.depth - top, kBand);
    for (int64_t i = 0; i < p.rows; ++i)
      pack_row(element_address(p.a, i, top), p.a.column_step, height, left[i]);
    for (int64_t first = 0; first < p.columns; first += kLanes) {
      const int64_t count = min(p.columns - first, kLanes);
      for (int64_t i = 0; i < p.rows; ++i) {
        RowBatch<by_add, F32> sums;
        for (int64_t k = 0; k < height; k += kStep) {
          const F32 a = load(left[i] + k / kGroup<T>);
          const T* column = element_address(p.b, top + k, first);
          // One row leaves no time to gain. More share the fetching of the next columns.
          for (int64_t n = i; p.rows > 1 && n < kLanes; n += p.rows)
            prefetch_soon(column, (kLanes + (n & -kGroup<T>)) * step + n % kGroup<T> * second);
          ((sums[N] = add_products<T>(a, read_words_in_halves<float>(column, second), sums[N]),
            column += N + 1 < count ? step : 0),
           ...);
        }
        float* const results = p.c + i * p.c_row_step + first;
        const bool resumes = p.accumulates || top > 0;
        store(results, add(sums.totals(), resumes ? load(results, 0, count) : F32{}), count);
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

// The words of each row of a that `multiply_by_rows` packs at once: whole bands, and whole vectors.
constexpr int kBandPitch = 64;

// Adds `Words` words of the depth to `count` columns of every row.
template <int Words, class A, class B, class C>
TEGULA_INLINE void add_to_columns(int64_t rows, const C* a, const Vector<C>* b, C* c,
                                  int64_t c_row_step, int64_t count) {
  constexpr int kSize = Vector<C>::kSize;
  for (int64_t i = 0; i < rows; ++i, a += kBandPitch, c += c_row_step) {
    Vector<C> total =
        count == kSize ? Vector<C>{read<Native<C>>(c)} : gather_words<C>(c, 1, count, 0, 1);
#pragma GCC unroll 8
    for (int word = 0; word < Words; ++word)
      total = add_products<A>(broadcast(a[word]), flip_if<kFlipsB<A, B>>(b[word]), total);
    __builtin_memcpy(c, &total, count * sizeof(C));
  }
}

// For a b that is contiguous along its rows: several of them at a time go into all the sums, which
// wait in the cache. This keeps the order of a float sum.
template <class A, class B, class C>
TEGULA_OUTLINE void multiply_by_rows(Product<A, B, C> p) {
  constexpr int kSize = Vector<C>::kSize, kWords = kGroup<B> == 1 ? 8 : 4,
                kBand = kWords * kGroup<B>;
  const int64_t step = p.b.row_step;
  for (int64_t i = 0; !p.accumulates && i < p.rows; ++i)
    __builtin_memset(p.c + i * p.c_row_step, 0, p.columns * sizeof(C));
  C corrections[kMostStreamedRows] = {};
  // A band of long rows would not fit a set of the L1 cache.
  const bool has_short_rows = p.columns * sizeof(B) * kBand < kAheadBytes;
  const int64_t ahead = has_short_rows ? prefetch_first_runs(p.b.data, p.columns, step) : 0;
  alignas(64) C packed[kMostStreamedRows][kBandPitch];
  for (int64_t k = 0; k < p.depth; k += kBand) {
    const int64_t height = min(p.depth - k, kBand), words = ceil_div(height, kGroup<B>);
    const C* const left = packed[0] + k / kGroup<B> % kBandPitch;
    for (int64_t i = 0; left == packed[0] && i < p.rows; ++i) {
      const int64_t count = min(p.depth - k, kBandPitch * kGroup<B>);
      pack_row(element_address(p.a, i, k), p.a.column_step, count, packed[i]);
      if constexpr (kFlipsB<A, B>)
        corrections[i] += flip_correction<A>(packed[i], ceil_div(count, kGroup<B>));
    }
    const B* const band = p.b.data + k * step;
    int64_t j = 0;
    for (; height == kBand && j + kSize <= p.columns; j += kSize) {
      if (j * sizeof(B) % kLineBytes == 0 && has_short_rows) {
#pragma GCC unroll 16
        for (int n = 0; n < kBand; ++n) prefetch_soon(band + j, (ahead + n) * step);
      } else if (j * sizeof(B) % kLineBytes == 0) {
#pragma GCC unroll 16
        for (int n = 0; n < kBand; ++n) prefetch_at(band + j, (kBand + n) * step);
      }
      Vector<C> right[kWords];
#pragma GCC unroll 8
      for (int word = 0; word < kWords; ++word)
        right[word] = read_words_across<C>(band + word * kGroup<B> * step + j, step);
      add_to_columns<kWords, A, B>(p.rows, left, right, p.c + j, p.c_row_step, kSize);
    }
    for (; j < p.columns; j += kSize) {
      const int64_t count = min(p.columns - j, kSize);
      for (int64_t word = 0; word < words; ++word) {
        const int64_t first = word * kGroup<B>;
        const Vector<C> right =
            gather_words<C>(band + first * step + j, 1, count, step, height - first);
        add_to_columns<1, A, B>(p.rows, left + word, &right, p.c + j, p.c_row_step, count);
      }
    }
  }
  for (int64_t i = 0; kFlipsB<A, B> && i < p.rows; ++i) {
    for (int64_t j = 0; j < p.columns; ++j) {
      C* const sum = p.c + i * p.c_row_step + j;
      write<C>(sum, read<C>(sum) + corrections[i]);
    }
  }
}

}  // namespace detail

// Where b lies so that it can, does most or all of the depth of a product of at most
// kMostStreamedRows rows. Leaves the rest in `p`. `scratch` holds a copy of a.
//
// A b with blocks along the depth goes to `stream_deep_blocks` instead.
//
// `Reorders` lets the sums over a transposed b take another order, which the depth fixes.
// `TakesShortColumns` needs that, and adds a tenth to the time of compiling.
template <bool Reorders, bool TakesShortColumns, class A, class B, class C>
TEGULA_INLINE void stream(Product<A, B, C>& p, char* scratch) {
  using namespace detail;
  if (p.rows <= 0 || p.columns <= 0 || p.b.block_width > 0) return;
  int64_t done = p.depth;
  const bool is_deep = p.depth >= least_deep_stream(sizeof(A));
  const bool is_short = TakesShortColumns && !is_deep && done > 0 && done % kStreamStep<A, C> == 0;
  if (p.b.column_step == 1) {
    multiply_by_rows(p);
  } else if (p.b.row_step == 1 && (is_deep || is_short)) {
    done &= -kStreamStep<A, C>;
    Matrix<A> a = p.a;
    if (a.column_step != 1) {
      A* copy = reinterpret_cast<A*>(scratch);
      for (int64_t i = 0; i < p.rows; ++i) {
        for (int64_t k = 0; k < done; ++k)
          write(copy + i * done + k, read<A>(element_address(a, i, k)));
      }
      a = {copy, done, 1};
    }
    if (is_short) {
      if constexpr (TakesShortColumns) {
        multiply_by_short_dots<A>(
            {p.rows, p.columns, done, a, p.b, p.c, p.c_row_step, p.accumulates}, IndicesOf<C>{});
      }
    } else if constexpr (Reorders || !kIsFloat<C>) {
      multiply_by_dots(p.rows, p.columns, done, a.data, a.row_step, p.b.data, p.b.column_step, p.c,
                       p.c_row_step, p.accumulates);
    } else {
      multiply_by_squares(p.rows, p.columns, done, a.data, a.row_step, p.b.data, p.b.column_step,
                          p.c, p.c_row_step, p.accumulates);
    }
  } else {
    return;
  }
  p.a.data += done * p.a.column_step, p.b.data += done * p.b.row_step;
  p.depth -= done, p.accumulates = true;
}

// As `stream`, for a b with blocks along the depth. It always takes another order.
template <class T>
TEGULA_INLINE void stream_deep_blocks(Product<T, T, float>& p) {
  using namespace detail;
  const int64_t done = p.depth & -max(p.b.block_height, kStreamStep<T, float>);
  if (p.rows <= 0 || p.columns <= 0 || done <= 0) return;
  multiply_by_deep_blocks<T>({p.rows, p.columns, done, p.a, p.b, p.c, p.c_row_step, p.accumulates},
                             IndicesOf<float>{});
  p.a.data += done * p.a.column_step, p.b.data += row_offset(p.b, done);
  p.depth -= done, p.accumulates = true;
}

}  // namespace tegula::simd
