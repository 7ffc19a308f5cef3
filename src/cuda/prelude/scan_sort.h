// Scans and sorts of the rows of a local buffer, which lie `pitch` elements apart. All threads of
// the block call them, and a barrier must come before and after.
#pragma once

#include "reduce.h"

namespace tegula::simt {

// The IR's kScanChunk.
constexpr int64_t kScanChunk = 32;

// In place: each chunk by itself, then the chunks' last elements in order, then all the others.
template <class By, int Threads, class T>
TEGULA_DEVICE void scan_rows(T* data, int64_t rows, int64_t length, int64_t pitch) {
  const int64_t chunks = (length + kScanChunk - 1) / kScanChunk;
  for (int64_t task = thread_index(); task < rows * chunks; task += Threads) {
    const int64_t row = floor_div(task, chunks), start = (task - row * chunks) * kScanChunk;
    T* const chunk = data + row * pitch + start;
    T total = chunk[0];
    for (int i = 1; i < min(kScanChunk, length - start); ++i)
      chunk[i] = total = By::join(chunk[i], total);
  }
  if (chunks <= 1) return;
  sync_block();
  for (int64_t row = thread_index(); row < rows; row += Threads) {
    T* const lasts = data + row * pitch - 1;
    T carry = lasts[kScanChunk];
    for (int64_t end = 2 * kScanChunk; end <= length; end += kScanChunk)
      lasts[end] = carry = By::join(lasts[end], carry);
  }
  sync_block();
  for (int64_t task = thread_index(); task < rows * length; task += Threads) {
    const int64_t row = floor_div(task, length), i = task - row * length, within = i % kScanChunk;
    T* const element = data + row * pitch + i;
    if (i >= kScanChunk && within != kScanChunk - 1)
      *element = By::join(*element, element[-within - 1]);
  }
}

// Gives the positions that sort each row stably. `keys` is overwritten, and so are two more planes
// like it, which follow `plane` elements apart.
//
// Each round merges pairs of runs. An element's new place is its place in its own run, plus the
// number that come before it in the other, which a binary search finds.
template <int Threads>
TEGULA_DEVICE_OUTLINE void sort_rows(uint64_t* keys, int64_t plane, int64_t* positions,
                                     int64_t rows, int64_t length, int64_t pitch) {
  uint64_t* const key_planes[] = {keys, keys + plane};
  int64_t* const position_planes[] = {positions, reinterpret_cast<int64_t*>(keys + 2 * plane)};
  int rounds = 1;
  while (int64_t{1} << rounds < length) ++rounds;
  for (int round = 0; round < rounds; ++round) {
    if (round > 0) sync_block();
    const int64_t run = int64_t{1} << round;
    // The last round must end in `positions`.
    const int target = (rounds - 1 - round) % 2;
    for (int64_t task = thread_index(); task < rows * length; task += Threads) {
      const int64_t row = floor_div(task, length), i = task - row * length;
      const uint64_t* const from = key_planes[round % 2] + row * pitch;
      const uint64_t key = from[i];
      const bool is_second = (i & run) != 0;
      const int64_t other = min((i ^ run) & -run, length);
      int64_t low = other, high = min(other + run, length);
      while (low < high) {
        const int64_t middle = (low + high) / 2;
        (from[middle] < key || (is_second && from[middle] == key)) ? low = middle + 1
                                                                   : high = middle;
      }
      const int64_t place = row * pitch + (i & ~run) + (low - other);
      key_planes[1 - round % 2][place] = key;
      position_planes[target][place] =
          round == 0 ? i : position_planes[1 - target][row * pitch + i];
    }
  }
}

}  // namespace tegula::simt
