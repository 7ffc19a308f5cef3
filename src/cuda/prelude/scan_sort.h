// Scans and sorts of the rows of a local buffer, which lie `pitch` elements apart. All threads of
// the block call them, and a barrier must come before and after.
#pragma once

#include "reduce.h"

namespace tegula::simt {

TEGULA_DEVICE double as_carry(float total) { return total; }
template <class T>
TEGULA_DEVICE T as_carry(T total) {
  return total;
}

// Each chunk by itself. Then in rounds, each thread totals the chunks before one, and joins that
// in.
template <class By, int Threads, class T>
TEGULA_DEVICE void scan_rows(T* data, int64_t pitch, const T* in, int64_t in_pitch, int64_t rows,
                             int64_t length) {
  const int64_t chunks = (length + kScanChunk - 1) / kScanChunk;
  for (int64_t task = thread_index(); task < rows * chunks; task += Threads) {
    const int64_t row = floor_div(task, chunks), start = (task - row * chunks) * kScanChunk;
    T* const chunk = data + row * pitch + start;
    const T* const terms = in + row * in_pitch + start;
    T total = chunk[0] = terms[0];
    for (int i = 1; i < min(kScanChunk, length - start); ++i)
      chunk[i] = total = By::join(terms[i], total);
  }
  if (chunks <= 1) return;
  using Carry = decltype(as_carry(T{}));
  const auto chunk_of = [&](int64_t row, int64_t task) {
    return data + row * pitch + (task - row * chunks) * kScanChunk;
  };
  // Of the row that the last round left unfinished.
  Carry left_over{};
  for (int64_t first = 0; first < rows * chunks; first += Threads) {
    const auto carry_into = [&](int64_t row, int64_t task) {
      Carry carry = left_over;
      for (int64_t before = max(first, row * chunks); before < task; ++before) {
        const Carry last = chunk_of(row, before)[kScanChunk - 1];
        carry = before == row * chunks ? last : By::join(last, carry);
      }
      return carry;
    };
    const int64_t task = first + thread_index(), row = floor_div(task, chunks);
    const int64_t next = first + Threads, next_row = floor_div(next, chunks);
    sync_block();
    const Carry carry = row < rows ? carry_into(row, task) : Carry{};
    if (next_row < rows) left_over = carry_into(next_row, next);
    sync_block();
    const int64_t start = (task - row * chunks) * kScanChunk;
    if (row >= rows || start == 0) continue;
    T* const chunk = chunk_of(row, task);
    for (int i = 0; i < min(kScanChunk, length - start); ++i)
      chunk[i] = T(By::join(Carry(chunk[i]), carry));
  }
}

// Gives each row in order: its keys if `Result` is uint64_t, and if it is int64_t the positions
// that sort it stably. Only the first `count` are needed. `keys` is overwritten, and for positions
// so are two more planes like it, which follow `plane` elements apart.
//
// Each round merges pairs of runs. An element's new place is its place in its own run, plus the
// number that come before it in the other, which a binary search finds.
template <int Threads, class Result>
TEGULA_DEVICE_OUTLINE void sort_rows(uint64_t* keys, int64_t plane, Result* result, int64_t pitch,
                                     int64_t count, int64_t rows, int64_t length) {
  constexpr bool kGivesPositions = Result(-1) < 0;
  uint64_t* const key_planes[] = {
      keys, kGivesPositions ? keys + plane : reinterpret_cast<uint64_t*>(result)};
  int rounds = 1;
  while (int64_t{1} << rounds < length) ++rounds;
  // Keys end in `result` after an odd number of rounds, and one too many only copies them.
  if (!kGivesPositions) rounds |= 1;
  for (int round = 0; round < rounds; ++round) {
    if (round > 0) sync_block();
    const int64_t run = int64_t{1} << round;
    for (int64_t task = thread_index(); task < rows * length; task += Threads) {
      const int64_t row = floor_div(task, length), i = task - row * length;
      // What is not among the first of its own run is not among the first of all.
      if ((i & (run - 1)) >= count) continue;
      const uint64_t* const from = key_planes[round % 2] + row * pitch;
      const uint64_t key = from[i];
      const bool is_second = (i & run) != 0;
      const int64_t other = min((i ^ run) & -run, length);
      int64_t low = other, high = min(other + min(run, count), length);
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        (from[middle] < key || (is_second && from[middle] == key)) ? low = middle + 1
                                                                   : high = middle;
      }
      const int64_t place = row * pitch + (i & ~run) + (low - other);
      key_planes[1 - round % 2][place] = key;
      if constexpr (kGivesPositions) {
        // The last round must end in `result`.
        Result* const planes[] = {result, reinterpret_cast<Result*>(keys + 2 * plane)};
        const int target = (rounds - 1 - round) % 2;
        planes[target][place] = round == 0 ? i : planes[1 - target][row * pitch + i];
      }
    }
  }
}

}  // namespace tegula::simt
