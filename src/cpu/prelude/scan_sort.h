// Scans and sorts of the rows of a local buffer, which lie `pitch` elements apart.
#pragma once

#include "reduce.h"

namespace tegula::simd {

// The IR's kScanChunk.
constexpr int64_t kScanChunk = 32;

// In place. A chunk does not wait for the one before, so the processor overlaps them.
template <class By, class T>
TEGULA_OUTLINE void scan_rows(T* data, int64_t rows, int64_t length, int64_t pitch) {
  const auto join = [](T newcomer, T total) {
    return __is_same(By, by_add) ? newcomer + total : newcomer * total;
  };
  for (T* row = data; rows-- > 0; row += pitch) {
    for (int64_t start = 0; start < length; start += kScanChunk) {
      T total = row[start];
      const T carry = row[max(start - 1, 0)];
      if (start > 0) row[start] = join(total, carry);
      for (int64_t i = start + 1; i < min(start + kScanChunk, length); ++i) {
        total = join(row[i], total);
        row[i] = start > 0 ? join(total, carry) : total;
      }
    }
  }
}

namespace detail {

// Below this, clearing and adding up the counts of a radix sort takes longer than inserting.
constexpr int64_t kShortestRadixSort = 64;

inline void insertion_sort(uint64_t* keys, int64_t* positions, int64_t length) {
  for (int64_t next = 0; next < length; ++next) {
    const uint64_t key = keys[next];
    int64_t i = next;
    for (; i > 0 && keys[i - 1] > key; --i) keys[i] = keys[i - 1], positions[i] = positions[i - 1];
    keys[i] = key, positions[i] = next;
  }
}

// A byte at a time from the lowest, skipping those in which all keys agree.
inline void radix_sort(uint64_t* keys, int64_t* positions, int64_t length, uint64_t* spare_keys,
                       int64_t* spare_positions) {
  uint64_t differing = 0;
  for (int64_t i = 0; i < length; ++i) differing |= keys[i] ^ keys[0], positions[i] = i;
  int64_t* const result = positions;
  for (int shift = 0; shift < 64; shift += 8) {
    if ((differing >> shift & 0xff) == 0) continue;
    int64_t next[256] = {};
    for (int64_t i = 0; i < length; ++i) ++next[keys[i] >> shift & 0xff];
    for (int64_t digit = 0, start = 0; digit < 256; ++digit) {
      const int64_t count = next[digit];
      next[digit] = start, start += count;
    }
    for (int64_t i = 0; i < length; ++i) {
      const int64_t place = next[keys[i] >> shift & 0xff]++;
      spare_keys[place] = keys[i], spare_positions[place] = positions[i];
    }
    uint64_t* const old_keys = keys;
    int64_t* const old_positions = positions;
    keys = spare_keys, positions = spare_positions, spare_keys = old_keys,
    spare_positions = old_positions;
  }
  if (positions != result) __builtin_memcpy(result, positions, length * sizeof(int64_t));
}

}  // namespace detail

// Gives the positions that sort each row stably. `keys` is overwritten, and so are two more planes
// like it, which follow `plane` elements apart.
TEGULA_OUTLINE void sort_rows(uint64_t* keys, int64_t plane, int64_t* positions, int64_t rows,
                              int64_t length, int64_t pitch) {
  for (int64_t row = 0; row < rows; ++row) {
    if (length < detail::kShortestRadixSort) {
      detail::insertion_sort(keys + row * pitch, positions + row * pitch, length);
    } else {
      detail::radix_sort(keys + row * pitch, positions + row * pitch, length, keys + plane,
                         reinterpret_cast<int64_t*>(keys + 2 * plane));
    }
  }
}

}  // namespace tegula::simd
