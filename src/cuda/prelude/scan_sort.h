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
    const int count = int(min(kScanChunk, length - start));
    T total{};
    // Chunks lie a whole turn of the banks apart, so each thread starts a step after its neighbour.
    for (int step = 0; step < count + 31; ++step) {
      const int i = step - int(task % 32);
      if (i >= 0 && i < count) chunk[i] = total = i == 0 ? terms[0] : By::join(terms[i], total);
    }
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
    for (int step = 0; step < kScanChunk; ++step) {
      const int i = (step + int(task % 32)) % kScanChunk;
      if (i < length - start) chunk[i] = T(By::join(Carry(chunk[i]), carry));
    }
  }
}

// A scan of doubles in which each total follows from the one before. Each thread guesses the total
// before its part of the row from the totals of the other parts, which is right wherever no sum is
// rounded. The first whose part does not end in the next one's guess does the rest of the row.
template <class By, int Threads>
TEGULA_DEVICE void scan_in_order(double* data, int64_t pitch, const double* in, int64_t in_pitch,
                                 int64_t rows, int64_t length) {
  TEGULA_SHARED(shared, Threads * sizeof(double));
  double* const parts = reinterpret_cast<double*>(shared);
  const double identity = detail::kIsSame<By, by_add> ? -0.0 : 1.0;
  const auto total_of = [](const double* terms, int64_t start, int64_t end, double total) {
    for (int64_t i = start; i < end; ++i) total = By::join(terms[i], total);
    return total;
  };
  const int thread = thread_index();
  // An odd length spreads the parts over the banks.
  const int64_t part = (length + Threads - 1) / Threads | 1;
  const int64_t start = min(thread * part, length), end = min(start + part, length);
  for (int64_t row = 0; row < rows; ++row) {
    const double* const terms = in + row * in_pitch;
    parts[thread] = total_of(terms, start, end, identity);
    sync_block();
    double total = total_of(parts, 0, thread, identity);
    const bool leads_on = bits_of_real(total_of(terms, start, end, total)) ==
                          bits_of_real(By::join(parts[thread], total));
    sync_block();
    const int last = join_neighbours<by_minimum, Threads>(
                         Totals<int, 1>{{leads_on ? Threads : thread}}, shared, thread)
                         .of[0];
    const int64_t own_end = thread < last ? end : thread == last ? length : start;
    for (int64_t i = start; i < own_end; ++i)
      data[row * pitch + i] = total = By::join(terms[i], total);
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
  uint64_t* const other_keys = kGivesPositions ? keys + plane : reinterpret_cast<uint64_t*>(result);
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
      const uint64_t* const from = (round % 2 == 0 ? keys : other_keys) + row * pitch;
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
      (round % 2 == 0 ? other_keys : keys)[place] = key;
      if constexpr (kGivesPositions) {
        // The last round must end in `result`.
        Result* const spare = reinterpret_cast<Result*>(keys + 2 * plane);
        const bool ends_there = (rounds - 1 - round) % 2 == 0;
        (ends_there ? result : spare)[place] =
            round == 0 ? i : (ends_there ? spare : result)[row * pitch + i];
      }
    }
  }
}

}  // namespace tegula::simt
