// Sorts of the rows of a local buffer, whole or as far as their first few keys.
#pragma once

#include "reduce.h"

namespace tegula::simd {

namespace detail {

// Keys, and if the routine's `Result` is signed the positions that they came from.
struct Items {
  uint64_t* keys;
  int64_t* positions = nullptr;
};

template <class Result>
TEGULA_INLINE void move_item(Items to, int64_t place, Items from, int64_t i) {
  to.keys[place] = from.keys[i];
  if constexpr (kIsSigned<Result>) to.positions[place] = from.positions[i];
}

// AVX2 compares only signed integers, so registers hold keys with their top bit flipped.
using Keys = Native<int64_t>;
constexpr int kKeysPerVector = Vector<int64_t>::kSize;
TEGULA_INLINE Keys load_keys(const uint64_t* keys) { return read<Keys>(keys) ^ INT64_MIN; }

// Up to here, comparing all pairs takes less time than the counts of a radix sort do.
constexpr int64_t kMostCompared = kKeysPerVector > 2 ? 32 * kKeysPerVector : 32;

// An item's place is the number of smaller keys, which takes no branch to find.
template <class Result>
TEGULA_INLINE void sort_by_comparing(Items items, Items sorted, int64_t length) {
  alignas(64) int64_t keys[kMostCompared + kLanes], smaller[kMostCompared + kLanes];
  int64_t equals_placed[kMostCompared];
  for (int64_t i = 0; i < length; ++i) keys[i] = items.keys[i] ^ INT64_MIN, equals_placed[i] = 0;
  write(keys + length, I64{});
  for (int64_t i = 0; i < length; i += kLanes) {
    const Keys low = read<Keys>(keys + i), high = read<Keys>(keys + i + kKeysPerVector);
    Keys below_low{}, below_high{};
    for (int64_t j = 0; j < length; ++j) below_low -= low > keys[j], below_high -= high > keys[j];
    write(smaller + i, below_low), write(smaller + i + kKeysPerVector, below_high);
  }
  for (int64_t i = 0; i < length; ++i)
    move_item<Result>(sorted, smaller[i] + equals_placed[smaller[i]]++, items, i);
}

// A load may have to wait to learn where the stores before it go. Loading four keys at a time made
// a radix sort twice as fast on Zen 3.
template <class Visit>
TEGULA_INLINE void for_each_key(const uint64_t* keys, int64_t length, Visit visit) {
  int64_t i = 0;
  for (; i + 4 <= length; i += 4) {
    const uint64_t a = keys[i], b = keys[i + 1], c = keys[i + 2], d = keys[i + 3];
    visit(i, a), visit(i + 1, b), visit(i + 2, c), visit(i + 3, d);
  }
  for (; i < length; ++i) visit(i, keys[i]);
}

// Sorts stably, and returns which of `items` and `spare` has the result. A long row goes a byte at
// a time from the lowest.
template <class Result>
TEGULA_OUTLINE Items sort_items(Items items, Items spare, int64_t length) {
  if (length <= kMostCompared) return sort_by_comparing<Result>(items, spare, length), spare;
  // Low halves that are in order already need no turn, as if they hold positions. Nor do bytes in
  // which no key differs from the least, once that is subtracted.
  uint64_t least = items.keys[0], low_falls = 0, differing = 0;
  for (int64_t i = 1; i < length; ++i) {
    least = items.keys[i] < least ? items.keys[i] : least;
    low_falls |= uint32_t(items.keys[i]) < uint32_t(items.keys[i - 1]);
  }
  const int lowest = low_falls != 0 ? 0 : 32;
  least = least >> lowest << lowest;
  for (int64_t i = 0; i < length; ++i) differing |= items.keys[i] - least;
  for (int shift = lowest; shift < 64; shift += 8) {
    if ((differing >> shift & 0xff) == 0) continue;
    int64_t next[256] = {};
    const auto take_place = [&](uint64_t key) { return next[(key - least) >> shift & 0xff]++; };
    for_each_key(items.keys, length, [&](int64_t, uint64_t key) { take_place(key); });
    for (int64_t digit = 0, start = 0; digit < 256; ++digit) {
      const int64_t count = next[digit];
      next[digit] = start, start += count;
    }
    for_each_key(items.keys, length, [&](int64_t i, uint64_t key) {
      const int64_t place = take_place(key);
      spare.keys[place] = key;
      if constexpr (kIsSigned<Result>) spare.positions[place] = items.positions[i];
    });
    const Items emptied = items;
    items = spare, spare = emptied;
  }
  return items;
}

// Key i belongs to group i % groups. Gives the least key of each, leaving out a last partial turn.
TEGULA_INLINE void least_of_groups(uint64_t* least, int64_t groups, const uint64_t* keys,
                                   int64_t length) {
  const auto lesser = [](Keys a, Keys b) { return a < b ? a : b; };
  const uint64_t* const last = keys + (length / groups - 1) * groups;
  const uint64_t* so_far = last;
  for (const uint64_t* turn = keys; turn < last; turn += 3 * groups, so_far = least) {
    const uint64_t* const second = turn + min(groups, last - turn);
    const uint64_t* const third = turn + min(2 * groups, last - turn);
    for (int64_t i = 0; i < groups; i += kKeysPerVector) {
      const Keys early = lesser(load_keys(turn + i), load_keys(second + i));
      const Keys late = lesser(load_keys(third + i), load_keys(so_far + i));
      write(least + i, lesser(early, late) ^ INT64_MIN);
    }
  }
}

// Moves the items up to `bound` to the front, in order, and returns how many they are. Of equal
// keys only the first `count` can matter.
template <class Result>
TEGULA_INLINE int64_t keep_up_to(Items items, int64_t length, uint64_t bound, int64_t count) {
  int64_t kept = 0, ties = 0;
  for (int64_t i = 0; i < length;) {
    const int64_t flipped = bound ^ INT64_MIN;
    for (; i + kLanes <= length; i += kLanes) {
      const Keys are_above = (load_keys(items.keys + i) > flipped) &
                             (load_keys(items.keys + i + kKeysPerVector) > flipped);
      if (any(lt(I32{(I32::Native)~are_above}, I32{}))) break;
    }
    for (const int64_t end = min(i + kLanes, length); i < end; ++i) {
      const uint64_t key = items.keys[i];
      move_item<Result>(items, kept, items, i);
      kept += key <= bound;
      if constexpr (kIsSigned<Result>) ties += key == bound;
    }
    if (ties < count) continue;
    if (bound == 0) break;
    --bound, ties = 0;
  }
  return kept;
}

// Drops most items that are not among the `count` least, and returns how many are left.
//
// The least keys of `count` groups are that many keys, so the largest of them bounds all that are
// wanted. With twice as many groups to choose from, 1.4 times `count` are left of a random row, and
// `count` of one that rises or falls. A row whose period divides the groups takes more rounds.
template <class Result>
TEGULA_INLINE int64_t thin_out(Items items, int64_t length, int64_t count, uint64_t* spare) {
  const int64_t groups = (2 * count + kLanes - 1) / kLanes * kLanes;
  for (int64_t before = INT64_MAX; length >= 2 * groups && length < before - before / 4;) {
    least_of_groups(spare, groups, items.keys, length);
    const uint64_t bound = sort_items<uint64_t>({spare}, {spare + groups}, groups).keys[count - 1];
    before = length;
    length = keep_up_to<Result>(items, length, bound, count);
  }
  return length;
}

// Where a row's keys are close enough together, as those of most integers are, each takes its
// position into its low half. The sort then moves half as much.
TEGULA_INLINE bool pack_positions(uint64_t* keys, const int64_t* positions, int64_t length) {
  uint64_t least = UINT64_MAX, most = 0;
  for (int64_t i = 0; i < length; ++i)
    least = keys[i] < least ? keys[i] : least, most = keys[i] > most ? keys[i] : most;
  if (((most - least) | positions[length - 1]) >> 32 != 0) return false;
  for (int64_t i = 0; i < length; ++i) keys[i] = (keys[i] - least) << 32 | positions[i];
  return true;
}

}  // namespace detail

// Gives the first `count` of each row in order: its keys if `Result` is uint64_t, and if it is
// int64_t the positions that sort it stably. Rows lie `pitch` apart in both buffers, and all of
// both may be overwritten. Positions need two more planes like `keys`, which follow `plane` apart.
template <class Result>
TEGULA_OUTLINE void sort_rows(uint64_t* keys, int64_t plane, Result* result, int64_t pitch,
                              int64_t count, int64_t rows, int64_t length) {
  using namespace detail;
  for (; rows > 0 && count > 0; --rows, keys += pitch, result += pitch) {
    Items items{keys}, spare{reinterpret_cast<uint64_t*>(result)};
    if constexpr (kIsSigned<Result>) {
      items.positions = result;
      spare = {keys + plane, reinterpret_cast<int64_t*>(keys + 2 * plane)};
      for (int64_t i = 0; i < length; ++i) result[i] = i;
    }
    const int64_t left = thin_out<Result>(items, length, count, spare.keys);
    if (kIsSigned<Result> && pack_positions(keys, items.positions, left)) {
      const uint64_t* const packed = sort_items<uint64_t>(items, spare, left).keys;
      for (int64_t i = 0; i < count; ++i) result[i] = uint32_t(packed[i]);
      continue;
    }
    const Items sorted = sort_items<Result>(items, spare, left);
    const void* const first = kIsSigned<Result> ? (void*)sorted.positions : (void*)sorted.keys;
    if (first != result) __builtin_memcpy(result, first, count * sizeof(Result));
  }
}

}  // namespace tegula::simd
