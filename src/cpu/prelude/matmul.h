// Matrix products on the vector units.
//
// Every float result has one accumulator, which takes its products in order of depth. So its bits
// depend neither on sizes, steps or alignment, nor on how the depth is cut into calls at multiples
// of 4. They do depend on the CPU: vdpbf16ps, for one, takes subnormals for zero.
#pragma once

#include "matmul_pack.h"
#include "matmul_tile.h"

namespace tegula::simd {

namespace detail {

// Measured on Zen 4, as is what follows. A piece is a panel of this depth, 16 KB with AVX-512. For
// a single strip it is half as deep: with a transposed b that took 10% less time for one row, but
// 5% more for 16.
constexpr int kPieceWords = 64;

// Any number of strips reads b in place if its rows are this near, since they then spread over the
// cache's sets. At 64 rows and this distance that reached 96% of the peak, and packing 89%.
constexpr int kNearRowBytes = 2048;

// `multiply` is inline and only names the functions that a product needs, so that constant sizes
// and steps keep the others from being compiled. One that is not needed is null.
template <class A, class B, class C>
struct Routines {
  int64_t rows;
  Matrix<A> a;
  int64_t c_row_step;
  char* scratch;
  bool reads_b_in_place;
  PackFunction<C, B> pack_b;
  void (*pack_a)(const A*, int64_t, int64_t, C*);
  void (*pack_band)(const A*, int64_t, int64_t, int64_t, C*, int64_t);
  void (*point_at_runs)(const Routines&, Tile<C>&, int64_t);
  TileFunction<C> whole_tile, last_rows_tile;
  // By the number of vectors.
  TileFunction<C> narrow_tiles[kTileVectors];
  void (*ragged_tile)(TileFunction<C>, Tile<C>&, int64_t, C*, int64_t);
};

// Points the tile at the strip of a that starts at `first`, in row `start`.
template <class A, class B, class C>
TEGULA_INLINE void prepare_strip(const Routines<A, B, C>& routines, Tile<C>& tile, const A* first,
                                 int64_t start, int64_t depth) {
  const int64_t pitch = pitch_bytes<int64_t>(tile.words * sizeof(C));
  const int64_t in_band = routines.pack_band ? start % kBandRows : 0;
  if (routines.pack_band && in_band == 0) {
    routines.pack_band(first, routines.a.column_step, min(routines.rows - start, kBandRows), depth,
                       reinterpret_cast<C*>(routines.scratch), pitch / sizeof(C));
  }
  tile.run_words = tile.words;
  const C* words = nullptr;
  int32_t correction = 0;
#pragma GCC unroll 1
  for (int64_t i = 0; i < kTileRows; ++i) {
    if (i < tile.rows) {
      const A* row = first + i * routines.a.row_step;
      C* packed = reinterpret_cast<C*>(routines.scratch + (in_band + i) * pitch);
      if (routines.a.find_runs) {
        A* const copy = reinterpret_cast<A*>(routines.scratch + kTileRows * pitch);
        copy_runs(routines.a, start + i, depth, copy);
        row = copy;
      }
      if (routines.pack_a) routines.pack_a(row, routines.a.column_step, depth, packed);
      words = routines.pack_a || routines.pack_band ? packed : reinterpret_cast<const C*>(row);
      if constexpr (kFlipsB<A, B>) correction = flip_correction<A>(words, tile.words);
    }
    tile.a[i][0] = words, tile.corrections[i] = correction;
  }
}

// The same where a lies in runs of whole words. The scratch memory starts with a run of zeros.
template <class A, class B, class C>
TEGULA_OUTLINE void point_at_runs(const Routines<A, B, C>& routines, Tile<C>& tile, int64_t start) {
  const int64_t length = routines.a.run_length / kGroup<A>;
  tile.run_words = min(length, tile.words);
  for (int64_t i = 0; i < kTileRows; ++i) {
    routines.a.find_runs(routines.a.finder, start + min(i, tile.rows - 1), routines.scratch,
                         tile.a[i]);
    if constexpr (kFlipsB<A, B>) {
      tile.corrections[i] = 0;
      for (int64_t run = 0, left = tile.words; left > 0; ++run, left -= length)
        tile.corrections[i] +=
            flip_correction<A>(static_cast<const C*>(tile.a[i][run]), min(length, left));
    }
  }
}

// A tile of one vector has too few totals to hide their latency, and takes as long as one of two.
TEGULA_INLINE int64_t next_tile_vectors(int64_t left) {
  return kTileVectors == 4 && left == 5 ? 3 : min(left, kTileVectors);
}

// One strip of a by all of `b`, which is a matrix of words in whole vectors.
template <class A, class B, class C>
TEGULA_INLINE void multiply_strip(const Routines<A, B, C>& routines, Tile<C>& tile,
                                  const Matrix<C>& b, int64_t columns, C* c,
                                  Prefetcher& next_strip) {
  constexpr int kSize = Vector<C>::kSize;
  for (int64_t j = 0, width; j < columns; j += width) {
    if constexpr (kFlipsB<A, B>) next_strip.advance(1);
    const int64_t vectors = next_tile_vectors(ceil_div(columns - j, kSize));
    const TileFunction<C> function = vectors < kTileVectors   ? routines.narrow_tiles[vectors]
                                     : tile.rows == kTileRows ? routines.whole_tile
                                                              : routines.last_rows_tile;
    width = vectors * kSize;
    for (int64_t v = 0; v < vectors; ++v) tile.b[v] = element_address(b, 0, j + v * kSize);
    if (j + width <= columns) {
      function(tile, c + j, routines.c_row_step);
    } else {
      routines.ragged_tile(function, tile, columns - j, c + j, routines.c_row_step);
    }
  }
}

// Takes b a piece at a time: packs it if need be, and passes every strip of a over it.
template <class A, class B, class C>
TEGULA_OUTLINE void multiply_pieces(const Routines<A, B, C>& routines, int64_t columns,
                                    int64_t depth, const Matrix<B>& b, C* c, bool accumulates,
                                    const B* next_b) {
  constexpr int kSize = Vector<C>::kSize, kWidth = kPanelWidth<C>;
  const int64_t rows = routines.rows, words = ceil_div(depth, kGroup<B>);
  const bool in_small_pieces =
      rows <= kFewRows && !routines.reads_b_in_place && !routines.a.find_runs;
  const int64_t piece_words = rows <= kTileRows ? kPieceWords / 2 : kPieceWords;
  const int64_t piece_depth = in_small_pieces ? piece_words * kGroup<B> : depth;
  // The strip or band of a comes first in the scratch memory.
  C* packed =
      reinterpret_cast<C*>(routines.scratch + (routines.pack_band ? kBandRows : kTileRows + 1) *
                                                  pitch_bytes<int64_t>(words * sizeof(C)));

  Tile<C> tile;
  if (next_b) {
    Matrix<B> next = b;
    next.data = next_b;
    const int64_t work_per_vector = rows + (routines.reads_b_in_place ? 0 : kPackWork);
    tile.prefetcher.start(next, depth, columns, work_per_vector * words * ceil_div(columns, kSize));
  }

  for (int64_t k = 0; k < depth; k += piece_depth) {
    const int64_t height = min(depth - k, piece_depth);
    tile.words = ceil_div(height, kGroup<B>);
    tile.accumulates = accumulates || k > 0;
    for (int64_t j = 0, width; j < columns; j += width) {
      width = in_small_pieces ? min(columns - j, kWidth) : columns - j;
      // A last panel that ends within a vector is packed, since tiles read whole ones.
      if (routines.reads_b_in_place && width % kSize != 0 && width > kWidth) width &= -kWidth;
      Matrix<B> piece = b;
      piece.data = element_address(b, k, j);
      Matrix<C> panels{packed, kWidth, 1, kWidth, kWidth * tile.words};
      if (routines.reads_b_in_place && width % kSize == 0) {
        panels = {reinterpret_cast<const C*>(piece.data), b.row_step, 1, b.block_width,
                  b.block_step};
      } else {
        routines.pack_b(piece, height, width, packed, tile.prefetcher);
      }
      tile.b_step = panels.row_step;
      for (int64_t i = 0; i < rows; i += kTileRows) {
        tile.rows = min(rows - i, kTileRows);
        const A* strip = routines.a.data + (i * routines.a.row_step + k * routines.a.column_step);
        routines.point_at_runs ? routines.point_at_runs(routines, tile, i)
                               : prepare_strip(routines, tile, strip, i, height);
        // Corrections read a whole strip before any arithmetic can hide the wait: 5% of 1536^3.
        Prefetcher next_strip;
        if (kFlipsB<A, B> && rows > kFewRows && !routines.a.find_runs) {
          const Matrix<A> below{strip + tile.rows * routines.a.row_step, routines.a.row_step,
                                routines.a.column_step};
          next_strip.start(below, kTileRows, height, ceil_div(width, kWidth));
        }
        multiply_strip(routines, tile, panels, width, c + i * routines.c_row_step + j, next_strip);
      }
    }
  }
}

template <class A, class B, class C>
TEGULA_INLINE void choose_packing(Routines<A, B, C>& routines, int64_t columns, int64_t depth,
                                  const Matrix<B>& b) {
  constexpr bool kFlips = kFlipsB<A, B>;
  const bool rows_are_near = __builtin_llabs(b.row_step) * sizeof(B) <= kNearRowBytes;
  routines.reads_b_in_place = __is_same(B, C) && b.column_step == 1 &&
                              (b.block_width > 0 || rows_are_near || routines.rows <= kFewRows);
  if (!routines.reads_b_in_place || columns % Vector<C>::kSize != 0) {
    // Either step, if it is a constant 1, rules out the other's function.
    routines.pack_b = b.block_height > 0                      ? pack_deep_blocks<C, B, kFlips>
                      : b.column_step == 1 && b.row_step != 1 ? pack_rows<C, B, kFlips>
                      : b.row_step == 1 && b.column_step != 1 ? pack_columns<C, B, kFlips>
                                                              : pack_strided<C, B, kFlips>;
  }
  if (routines.a.row_step == 1 && routines.a.column_step != 1) {
    routines.pack_band = pack_transposed_rows<C, A>;
  } else if (!kFillsWords<A> || routines.a.column_step != 1 || depth % kGroup<A> != 0 ||
             routines.a.run_length % kGroup<A> != 0) {
    routines.pack_a = pack_row<C, A>;
  } else if (routines.a.find_runs) {
    routines.point_at_runs = point_at_runs<A, B, C>;
    __builtin_memset(routines.scratch, 0, min(routines.a.run_length, depth) * sizeof(A));
  }
}

template <class A, class B, class C>
TEGULA_INLINE void choose_tiles(Routines<A, B, C>& routines, int64_t columns) {
  constexpr bool kFlips = kFlipsB<A, B>;
  const int64_t vectors = ceil_div(columns, Vector<C>::kSize);
  const int64_t last_vectors = vectors % kTileVectors, last_rows = routines.rows % kTileRows;
  if (vectors >= kTileVectors) {
    if (routines.rows > 4)
      routines.whole_tile = multiply_tile<A, C, kFlips, kTileRows, kTileVectors>;
    routines.last_rows_tile = last_rows == 0 || last_rows > 4 ? routines.whole_tile
                              : last_rows > 2 ? multiply_tile<A, C, kFlips, 4, kTileVectors>
                              : last_rows > 1 ? multiply_tile<A, C, kFlips, 2, kTileVectors>
                                              : multiply_tile<A, C, kFlips, 1, kTileVectors>;
  }
  if (last_vectors == 1) routines.narrow_tiles[1] = multiply_tile<A, C, kFlips, kTileRows, 1>;
  if constexpr (kTileVectors == 4) {
    const bool ends_in_five = last_vectors == 1 && vectors > 1;
    if (last_vectors == 2 || ends_in_five)
      routines.narrow_tiles[2] = multiply_tile<A, C, kFlips, kTileRows, 2>;
    if (last_vectors == 3 || ends_in_five)
      routines.narrow_tiles[3] = multiply_tile<A, C, kFlips, kTileRows, 3>;
  }
  if (columns % Vector<C>::kSize != 0) routines.ragged_tile = multiply_ragged_tile<C>;
}

}  // namespace detail

// `next_b` is null, or the data of the next call's b, if that has the same steps and sizes. It is
// only prefetched, so it may point anywhere. `scratch` is aligned to a line, and holds
// `vector_scratch_bytes`.
template <class A, class B, class C>
TEGULA_INLINE void multiply(const Product<A, B, C>& p, const typename Matrix<B>::Element* next_b,
                            char* scratch) {
  if (detail::finish_if_empty(p)) return;
  detail::Routines<A, B, C> routines{};
  routines.rows = p.rows, routines.a = p.a, routines.c_row_step = p.c_row_step;
  routines.scratch = scratch;
  detail::choose_packing(routines, p.columns, p.depth, p.b);
  detail::choose_tiles(routines, p.columns);
  detail::multiply_pieces(routines, p.columns, p.depth, Matrix<B>(p.b), p.c, p.accumulates, next_b);
}

}  // namespace tegula::simd
