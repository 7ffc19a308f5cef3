// The innermost loop of a matrix product: a tile of the result, held in registers.
#pragma once

#include "matmul_words.h"
#include "prefetcher.h"

namespace tegula::simd::detail {

// 6 x 4 totals, 4 vectors of b and one of a take 29 of 32 registers; 6 x 2 take 15 of 16.
#if defined(TEGULA_AVX512) || defined(__aarch64__)
constexpr int kTileVectors = 4;
#else
constexpr int kTileVectors = 2;
#endif

// A "panel" is the columns of b under one tile, and a "strip" the rows of a beside one.
template <class C>
constexpr int kPanelWidth = kTileVectors * Vector<C>::kSize;
static_assert(kPanelWidth<float> <= kWidestPanel);

// Words between two turns of the prefetcher, whose unit of work is one multiply-add instruction.
// On Zen 4, 4 was no faster.
constexpr int kWordsPerTurn = 8;

template <class C>
struct Tile {
  int64_t rows, words, run_words;  // None is 0.
  // The words of each run of each row. Those past `rows` repeat the last.
  const void* a[kTileRows][kMostRuns];
  int32_t corrections[kTileRows];  // Only if b is flipped.
  const C* b[kTileVectors];        // Each vector's first word.
  int64_t b_step;
  bool accumulates;
  Prefetcher prefetcher;
};

template <class C>
using TileFunction = void (*)(Tile<C>&, C* c, int64_t c_row_step);

// Serves fewer than Rows rows too, by computing the last of them again.
template <class A, class C, bool Corrects, int Rows, int Vectors>
TEGULA_OUTLINE void multiply_tile(Tile<C>& tile, C* c, int64_t c_row_step) {
  constexpr int kSize = Vector<C>::kSize;
  Native<C> totals[Rows][Vectors] = {};
  if (tile.accumulates) {
    const C* row = c;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) totals[i][j] = read<Native<C>>(row + j * kSize);
      row += i + 1 < tile.rows ? c_row_step : 0;
    }
  } else {
    // A result that is in no cache would hold up the next tile until it was stored.
#pragma GCC unroll 1
    for (int64_t i = 0; i < tile.rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors * kSize; j += kLineBytes / sizeof(C))
        prefetch_soon(c, i * c_row_step + j);
    }
  }

  int64_t run = 0, word = 0, run_end = tile.run_words, later = tile.words - run_end, b_offset = 0;
  do {
    if (word == run_end) ++run, word = 0, run_end = min(run_end, later), later -= run_end;
    const int64_t end = tile.prefetcher.is_done() ? run_end : min(word + kWordsPerTurn, run_end);
    tile.prefetcher.advance(kWordsPerTurn * Rows * Vectors);
    do {
      Vector<C> b[Vectors];
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) b[j].v = read<Native<C>>(tile.b[j] + b_offset);
#pragma GCC unroll 8
      for (int i = 0; i < Rows; ++i) {
        const Vector<C> a = broadcast(read<C>(static_cast<const C*>(tile.a[i][run]) + word));
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) {
          totals[i][j] = add_products<A>(a, b[j], Vector<C>{totals[i][j]}).v;
        }
      }
      b_offset += tile.b_step;
    } while (++word < end);
  } while (word < run_end || later > 0);

  const int64_t rows = tile.rows;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i, c += c_row_step) {
    if (i > 0 && i == rows) return;
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      Vector<C> total{totals[i][j]};
      if constexpr (Corrects) total = add(total, splat(tile.corrections[i]));
      write(c + j * kSize, total.v);
    }
  }
}

// A tile whose last vector reaches past the result. Working on a copy keeps masks, which only
// AVX-512 has for free, out of every tile function.
template <class C>
TEGULA_OUTLINE void multiply_ragged_tile(TileFunction<C> function, Tile<C>& tile, int64_t columns,
                                         C* c, int64_t c_row_step) {
  constexpr int kPitch = kTileVectors * kLanes;
  alignas(64) C copy[kTileRows][kPitch];
  for (int64_t i = 0; tile.accumulates && i < tile.rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      store(copy[i] + j, load(c + i * c_row_step + j, 0, columns - j));
    }
  }
  function(tile, copy[0], kPitch);
  for (int64_t i = 0; i < tile.rows; ++i) {
    for (int64_t j = 0; j < columns; j += kLanes) {
      store(c + i * c_row_step + j, load(copy[i] + j), min(columns - j, kLanes));
    }
  }
}

}  // namespace tegula::simd::detail
