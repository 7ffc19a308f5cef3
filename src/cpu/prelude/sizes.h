// The numbers that the compiler and the prelude must agree on. Both include this file.
//
// The templates take int64_t here, and the compiler's symbolic sizes there.
#pragma once

#include <stdint.h>

namespace tegula::simd {

inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t max(int64_t a, int64_t b) { return a < b ? b : a; }
// Of a count that is not negative.
inline int64_t ceil_div(uint64_t count, uint64_t size) { return (count + size - 1) / size; }

constexpr int kLineBytes = 64;

// Two AVX-512 registers of f32: enough independent chains for a sum to keep up with the L2 cache.
constexpr int kTreeLanes = 32;
// The rows of a lane that a column reduction joins in registers.
constexpr int64_t kBandTurns = 4;
// The elements that a scan takes in order.
constexpr int64_t kScanChunk = 32;

// The rows of a register tile, and the most columns that one has under any instruction set.
constexpr int kTileRows = 6;
constexpr int kWidestPanel = 64;

// Up to this many rows, writing all of a packed b to the L2 cache would cost about as much as the
// arithmetic, so b is read in place or packed in pieces that stay in L1. Measured on Zen 4: in
// place, 16 rows of f32 took 20% less time, and 48 rows about the same.
constexpr int kFewRows = 32;

// On Zen 4, with 4096 x 4096 weights, streaming was faster than packing up to 4 rows; it was not
// for 8 rows of bytes or 16 of floats.
constexpr int kMostStreamedRows = 4;
// Below this depth, summing the lanes of each column of a stream by itself eats the gain.
constexpr int least_deep_stream(int element_bytes) { return element_bytes == 1 ? 1024 : 512; }

// A transposed a is packed this many rows at a time: whole strips, and whole vectors. Row by row,
// 1024^3 took 1.8 times as long.
constexpr int kBandRows = 48;
static_assert(kBandRows % kTileRows == 0);

// Half of the widest vector, for blocks along the depth of b.
constexpr int kLeastDeepBlockBytes = 32;

// In a row of a that does not lie in one piece.
constexpr int kMostRuns = 64;

// The rows of an AMX register, and the side of the block of sums that four of them hold.
constexpr int kAmxRows = 16;
constexpr int kAmxBlock = 2 * kAmxRows;
// Half of the L2 cache of any processor with AMX.
constexpr int kAmxPackedBytes = 1 << 20;

// An odd number of lines, so that rows this far apart fall into different sets of a cache.
template <class Size>
Size pitch_bytes(const Size& row_bytes) {
  return (2 * ceil_div(row_bytes, 2 * kLineBytes) + 1) * kLineBytes;
}

// For `multiply` on vectors: a band of a, and b in whole panels, both widened to words at worst.
template <class Size>
Size vector_scratch_bytes(const Size& columns, const Size& depth, int sum_bytes) {
  return pitch_bytes<Size>(depth * sum_bytes) * (kBandRows + kWidestPanel + columns);
}

// For `multiply` on AMX: a strip of one operand, and as much of the other as it packs at once.
template <class Size>
Size amx_scratch_bytes(const Size& rows, const Size& columns, const Size& depth_bytes) {
  const Size strip = pitch_bytes(depth_bytes) * kAmxBlock;
  return strip + min(ceil_div(max(rows, columns), kAmxBlock) * strip, max(strip, kAmxPackedBytes));
}

// For `decode`: the rows of a in f32 where it `streams`, which is 0 or 1, and else all of b.
template <class Size>
Size decoded_scratch_bytes(const Size& streams, const Size& columns, const Size& depth,
                           int element_bytes) {
  return max(pitch_bytes<Size>(depth * 4) * kMostStreamedRows,
             (1 - streams) * columns * pitch_bytes<Size>(depth * element_bytes));
}

}  // namespace tegula::simd
