// What a call of `multiply` works on.
#pragma once

#include "inlining.h"
#include "sizes.h"

namespace tegula::simd {

// Element (i, j) is data[i * row_step + j * column_step], with any steps.
//
// A right operand may instead be blocked: block_width is then a power of two from 16 on,
// column_step is 1, and the element is
// data[i * row_step + j / block_width * block_step + j % block_width].
// Or it may be the transpose of such a matrix, with block_height in place of block_width and a
// row_step of 1. A block is then at least kLeastDeepBlockBytes deep, and the unit is not AMX.
//
// A left operand may instead lie in runs; see `in_runs`.
template <class T>
struct Matrix {
  using Element = T;
  const T* data;
  int64_t row_step, column_step;
  int64_t block_width = 0, block_step = 0, block_height = 0;
  int64_t run_length = 0;
  void (*find_runs)(const void* finder, int64_t row, const void* zeros,
                    const void** starts) = nullptr;
  const void* finder = nullptr;
};

// The matrix whose row i is made of the runs that `finder(i, zeros, starts)` points `starts` at,
// each of `length` elements. For one of zeros it gives `zeros`, and the last may be cut short.
// There are at most kMostRuns.
template <class T, class Finder>
TEGULA_INLINE Matrix<T> in_runs(int64_t length, const Finder& finder) {
  const auto call = [](const void* self, int64_t row, const void* zeros, const void** starts) {
    (*static_cast<const Finder*>(self))(row, zeros, starts);
  };
  return {nullptr, 0, 1, 0, 0, 0, length, call, &finder};
}

// c[m][n] = (accumulates ? c[m][n] : 0) + the sum over k of a[m][k] * b[k][n]. Any size may be 0,
// and only the elements named are touched.
//
// A, B and C are all float or all double; or Half or BFloat twice, with float; or any mix of int8_t
// and uint8_t, with int32_t, which wraps.
template <class A, class B, class C>
struct Product {
  int64_t rows, columns, depth;
  Matrix<A> a;
  Matrix<B> b;
  C* c;
  int64_t c_row_step;
  bool accumulates;
};

namespace detail {

TEGULA_INLINE int64_t blocked_offset(int64_t index, int64_t block, int64_t block_step) {
  return (index >> __builtin_ctzll(block)) * block_step + (index & (block - 1));
}

template <class T>
TEGULA_INLINE int64_t row_offset(const Matrix<T>& matrix, int64_t row) {
  if (matrix.block_height == 0) return row * matrix.row_step;
  return blocked_offset(row, matrix.block_height, matrix.block_step);
}

template <class T>
TEGULA_INLINE int64_t column_offset(const Matrix<T>& matrix, int64_t column) {
  if (matrix.block_width == 0) return column * matrix.column_step;
  return blocked_offset(column, matrix.block_width, matrix.block_step);
}

template <class T>
TEGULA_INLINE const T* element_address(const Matrix<T>& matrix, int64_t row, int64_t column) {
  return matrix.data + (row_offset(matrix, row) + column_offset(matrix, column));
}

// Writes out a row of a matrix that lies in runs.
template <class T>
TEGULA_OUTLINE void copy_runs(const Matrix<T>& matrix, int64_t row, int64_t depth, T* out) {
  const void* starts[kMostRuns];
  matrix.find_runs(matrix.finder, row, nullptr, starts);
  const void* const* start = starts;
  for (int64_t k = 0; k < depth; k += matrix.run_length, ++start) {
    const int64_t bytes = min(depth - k, matrix.run_length) * sizeof(T);
    *start ? __builtin_memcpy(out + k, *start, bytes) : __builtin_memset(out + k, 0, bytes);
  }
}

// Does a product that has no terms, and says whether it was one.
template <class A, class B, class C>
TEGULA_INLINE bool finish_if_empty(const Product<A, B, C>& p) {
  if (p.rows <= 0 || p.columns <= 0) return true;
  for (int64_t i = 0; p.depth <= 0 && !p.accumulates && i < p.rows; ++i)
    __builtin_memset(p.c + i * p.c_row_step, 0, p.columns * sizeof(C));
  return p.depth <= 0;
}

}  // namespace detail
}  // namespace tegula::simd
