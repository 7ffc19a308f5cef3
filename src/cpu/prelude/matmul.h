// Matrix products of tiles.
//
// Unless it may be reordered, every float result has one accumulator, which takes its products in
// order of depth. So its bits depend neither on sizes, steps or alignment, nor on how the depth is
// cut into calls at multiples of 4. They do depend on the CPU: vdpbf16ps, for one, takes subnormals
// for zero.
#pragma once

#include "matmul_pack.h"
#include "matmul_stream.h"
#include "matmul_tile.h"
#include "matrix.h"

namespace tegula::simd {

namespace detail {

// Up to this many rows, writing all of a packed b to the L2 cache would cost about as much as the
// arithmetic, so b is read in place or packed in pieces that stay in L1. Measured on Zen 4, as is
// what follows: in place, 16 rows of f32 took 20% less time, and 48 rows about the same.
constexpr int kFewRows = 32;

// A piece is a panel of this depth, 16 KB with AVX-512. For a single strip it is half as deep:
// with a transposed b that took 10% less time for one row, but 5% more for 16.
constexpr int kPieceWords = 64;

// Any number of strips reads b in place if its rows are this near, since they then spread over the
// cache's sets. At 64 rows and this distance that reached 96% of the peak, and packing 89%.
constexpr int kNearRowBytes = 2048;

// A transposed a is packed this many rows at a time: whole strips, and whole vectors. Row by row,
// 1024^3 took 1.8 times as long.
constexpr int kBandRows = 48;
static_assert(kBandRows % kTileRows == 0);

// `multiply` is inline and only names the functions that a product needs, so that constant sizes
// and steps keep the others from being compiled. One that is not needed is null.
template <class A, class B, class C>
struct Product {
  int64_t rows;
  Matrix<A> a;
  int64_t c_row_step;
  char* scratch;
  bool reads_b_in_place;
  PackFunction<C, B> pack_b;
  void (*pack_a)(const A*, int64_t, int64_t, C*);
  void (*pack_band)(const A*, int64_t, int64_t, int64_t, C*, int64_t);
  TileFunction<C> whole_tile, last_rows_tile, two_vector_tile, one_vector_tile;
  void (*ragged_tile)(TileFunction<C>, Tile<C>&, int64_t, C*, int64_t);
};

// Points the tile at the strip of a that starts at `first`, in row `start`.
template <class A, class B, class C>
TEGULA_INLINE void prepare_strip(const Product<A, B, C>& product, Tile<C>& tile, const A* first,
                                 int64_t start, int64_t depth) {
  // An odd number of lines, so that the rows fall into different sets of the cache.
  const int64_t pitch_bytes = (ceil_div(tile.words * sizeof(C), 64) | 1) * 64;
  const int64_t in_band = product.pack_band ? start % kBandRows : 0;
  if (product.pack_band && in_band == 0) {
    product.pack_band(first, product.a.column_step, min(product.rows - start, kBandRows), depth,
                      reinterpret_cast<C*>(product.scratch), pitch_bytes / sizeof(C));
  }
  const C* words = nullptr;
  int32_t correction = 0;
#pragma GCC unroll 1
  for (int64_t i = 0; i < kTileRows; ++i) {
    if (i < tile.rows) {
      const A* row = first + i * product.a.row_step;
      C* packed = reinterpret_cast<C*>(product.scratch + (in_band + i) * pitch_bytes);
      if (product.pack_a) product.pack_a(row, product.a.column_step, depth, packed);
      words = product.pack_a || product.pack_band ? packed : reinterpret_cast<const C*>(row);
      if constexpr (kFlipsB<A, B>) correction = flip_correction<A>(words, tile.words);
    }
    tile.a[i] = words, tile.corrections[i] = correction;
  }
}

// One strip of a by all of `b`, which is a matrix of words in whole vectors.
template <class A, class B, class C>
TEGULA_INLINE void multiply_strip(const Product<A, B, C>& product, Tile<C>& tile,
                                  const Matrix<C>& b, int64_t columns, C* c,
                                  Prefetcher& next_strip) {
  constexpr int kSize = Vector<C>::kSize;
  for (int64_t j = 0, width; j < columns; j += width) {
    if constexpr (kFlipsB<A, B>) next_strip.advance(1);
    TileFunction<C> function;
    if (columns - j > kPanelWidth<C> - kSize) {
      width = kPanelWidth<C>;
      function = tile.rows == kTileRows ? product.whole_tile : product.last_rows_tile;
    } else if (columns - j > kSize) {
      width = 2 * kSize, function = product.two_vector_tile;
    } else {
      width = kSize, function = product.one_vector_tile;
    }
    for (int64_t v = 0; v * kSize < width; ++v) tile.b[v] = element_address(b, 0, j + v * kSize);
    if (j + width <= columns) {
      function(tile, c + j, product.c_row_step);
    } else {
      product.ragged_tile(function, tile, columns - j, c + j, product.c_row_step);
    }
  }
}

// Takes b a piece at a time: packs it if need be, and passes every strip of a over it.
template <class A, class B, class C>
TEGULA_OUTLINE void multiply_pieces(const Product<A, B, C>& product, int64_t columns, int64_t depth,
                                    const Matrix<B>& b, C* c, bool accumulates, const B* next_b) {
  constexpr int kSize = Vector<C>::kSize, kWidth = kPanelWidth<C>;
  const int64_t rows = product.rows, words = ceil_div(depth, kGroup<B>);
  const bool in_small_pieces = rows <= kFewRows && !product.reads_b_in_place;
  const int64_t piece_words = rows <= kTileRows ? kPieceWords / 2 : kPieceWords;
  const int64_t piece_depth = in_small_pieces ? piece_words * kGroup<B> : depth;
  // The strip or band of a comes first in the scratch memory, at a pitch of under words + 32.
  C* packed = reinterpret_cast<C*>(product.scratch) +
              (product.pack_band ? kBandRows : kTileRows) * ((words + 32) & -16);

  Tile<C> tile;
  if (next_b) {
    Matrix<B> next = b;
    next.data = next_b;
    const int64_t work_per_vector = rows + (product.reads_b_in_place ? 0 : kPackWork);
    tile.prefetcher.start(next, depth, columns, work_per_vector * words * ceil_div(columns, kSize));
  }

  for (int64_t k = 0; k < depth; k += piece_depth) {
    const int64_t height = min(depth - k, piece_depth);
    tile.words = ceil_div(height, kGroup<B>);
    tile.accumulates = accumulates || k > 0;
    for (int64_t j = 0, width; j < columns; j += width) {
      width = in_small_pieces ? min(columns - j, kWidth) : columns - j;
      // A last panel that ends within a vector is packed, since tiles read whole ones.
      if (product.reads_b_in_place && width % kSize != 0 && width > kWidth) width &= -kWidth;
      Matrix<B> piece = b;
      piece.data = element_address(b, k, j);
      Matrix<C> panels{packed, kWidth, 1, kWidth, kWidth * tile.words};
      if (product.reads_b_in_place && width % kSize == 0) {
        panels = {reinterpret_cast<const C*>(piece.data), b.row_step, 1, b.block_width,
                  b.block_step};
      } else {
        product.pack_b(piece, height, width, packed, tile.prefetcher);
      }
      tile.b_step = panels.row_step;
      for (int64_t i = 0; i < rows; i += kTileRows) {
        tile.rows = min(rows - i, kTileRows);
        const A* strip = product.a.data + (i * product.a.row_step + k * product.a.column_step);
        prepare_strip(product, tile, strip, i, height);
        // Corrections read a whole strip before any arithmetic can hide the wait: 5% of 1536^3.
        Prefetcher next_strip;
        if (kFlipsB<A, B> && rows > kFewRows) {
          const Matrix<A> below{strip + tile.rows * product.a.row_step, product.a.row_step,
                                product.a.column_step};
          next_strip.start(below, kTileRows, height, ceil_div(width, kWidth));
        }
        multiply_strip(product, tile, panels, width, c + i * product.c_row_step + j, next_strip);
      }
    }
  }
}

template <class A, class B, class C>
TEGULA_INLINE void choose_packing(Product<A, B, C>& product, int64_t columns, int64_t depth,
                                  const Matrix<B>& b) {
  constexpr bool kFlips = kFlipsB<A, B>;
  const bool rows_are_near = __builtin_llabs(b.row_step) * sizeof(B) <= kNearRowBytes;
  product.reads_b_in_place = __is_same(B, C) && b.column_step == 1 &&
                             (b.block_width > 0 || rows_are_near || product.rows <= kFewRows);
  if (!product.reads_b_in_place || columns % Vector<C>::kSize != 0) {
    // Either step, if it is a constant 1, rules out the other's function.
    product.pack_b = b.column_step == 1 && b.row_step != 1   ? pack_rows<C, B, kFlips>
                     : b.row_step == 1 && b.column_step != 1 ? pack_columns<C, B, kFlips>
                                                             : pack_strided<C, B, kFlips>;
  }
  if (product.a.row_step == 1 && product.a.column_step != 1) {
    product.pack_band = pack_transposed_rows<C, A>;
  } else if (!kFillsWords<A> || product.a.column_step != 1 || depth % kGroup<A> != 0) {
    product.pack_a = pack_row<C, A>;
  }
}

template <class A, class B, class C>
TEGULA_INLINE void choose_tiles(Product<A, B, C>& product, int64_t columns) {
  constexpr bool kFlips = kFlipsB<A, B>;
  const int64_t vectors = ceil_div(columns, Vector<C>::kSize);
  const int64_t last_vectors = vectors % kTileVectors, last_rows = product.rows % kTileRows;
  if (vectors >= kTileVectors) {
    if (product.rows > 4) product.whole_tile = multiply_tile<A, C, kFlips, kTileRows, kTileVectors>;
    product.last_rows_tile = last_rows == 0 || last_rows > 4 ? product.whole_tile
                             : last_rows > 2 ? multiply_tile<A, C, kFlips, 4, kTileVectors>
                             : last_rows > 1 ? multiply_tile<A, C, kFlips, 2, kTileVectors>
                                             : multiply_tile<A, C, kFlips, 1, kTileVectors>;
  }
  if (last_vectors >= 2) product.two_vector_tile = multiply_tile<A, C, kFlips, kTileRows, 2>;
  if (last_vectors % 2 != 0) product.one_vector_tile = multiply_tile<A, C, kFlips, kTileRows, 1>;
  if (columns % Vector<C>::kSize != 0) product.ragged_tile = multiply_ragged_tile<C>;
}

}  // namespace detail

// c[m][n] = (accumulates ? c[m][n] : 0) + the sum over k of a[m][k] * b[k][n]. Any size may be 0,
// and only the elements named are touched.
//
// A, B and C are all float or all double; or Half or BFloat twice, with float; or any mix of int8_t
// and uint8_t, with int32_t, which wraps.
//
// `next_b` is null, or the data of the next call's b, if that has the same steps and sizes. It is
// only prefetched, so it may point anywhere. `scratch` is aligned to 64 bytes and holds
// (depth + 64) * (columns + 112) elements of C.
//
// `Reorders` lets a few rows by a transposed b be summed in another order, which the sizes fix.
template <bool Reorders = false, class A, class B, class C>
TEGULA_INLINE void multiply(int64_t rows, int64_t columns, int64_t depth, Matrix<A> a, Matrix<B> b,
                            C* c, int64_t c_row_step, bool accumulates,
                            const typename Matrix<B>::Element* next_b, char* scratch) {
  if (rows <= 0 || columns <= 0) return;
  if (depth <= 0) {
    for (int64_t i = 0; !accumulates && i < rows; ++i) {
      __builtin_memset(c + i * c_row_step, 0, columns * sizeof(C));
    }
    return;
  }
  if (const int64_t done = detail::multiply_streaming<Reorders>(rows, columns, depth, a, b, c,
                                                                c_row_step, accumulates, scratch)) {
    if (done == depth) return;
    a.data += done * a.column_step, b.data += done, depth -= done, accumulates = true,
                                                                   next_b = nullptr;
  }
  detail::Product<A, B, C> product{};
  product.rows = rows, product.a = a, product.c_row_step = c_row_step, product.scratch = scratch;
  detail::choose_packing(product, columns, depth, b);
  detail::choose_tiles(product, columns);
  detail::multiply_pieces(product, columns, depth, b, c, accumulates, next_b);
}

}  // namespace tegula::simd
