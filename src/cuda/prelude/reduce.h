// The GPU's reduction tree.
//
// Element i of a chunk joins lane i % kTreeLanes. Then neighbouring lanes join in pairs, the upper
// as the first operand, until one is left. The results of the chunks go through the same steps.
// Any aligned run of lanes is thus a whole branch: the pack that one thread loads, the threads of a
// warp, the warps of a row. Lanes that took nothing hold the identity, which changes no bit, so a
// short row may use fewer threads.
#pragma once

#include "convert.h"
#include "elementwise.h"
#include "index.h"
#include "load_store.h"
#include "sizes.h"

namespace tegula::simt {

#define TEGULA_COMBINER(Name, function)                \
  struct Name {                                        \
    template <class V>                                 \
    static TEGULA_DEVICE V join(V newcomer, V total) { \
      return function(newcomer, total);                \
    }                                                  \
  }
TEGULA_COMBINER(by_add, add);
TEGULA_COMBINER(by_mul, mul);
TEGULA_COMBINER(by_maximum, maximum);
TEGULA_COMBINER(by_minimum, minimum);
#undef TEGULA_COMBINER

// A total for each of a thread's columns.
template <class V, int Columns>
struct Totals {
  V of[Columns];
};

template <class By, class V, int Columns>
TEGULA_DEVICE Totals<V, Columns> join_each(Totals<V, Columns> newcomers,
                                           Totals<V, Columns> totals) {
  TEGULA_UNROLL
  for (int k = 0; k < Columns; ++k) totals.of[k] = By::join(newcomers.of[k], totals.of[k]);
  return totals;
}

// N neighbouring lanes, in one thread's registers.
template <class By, class V, int N, int Columns = 1>
struct Lanes {
  TEGULA_DEVICE explicit Lanes(V identity) {
    TEGULA_UNROLL
    for (int i = 0; i < N * Columns; ++i) lanes[i / Columns].of[i % Columns] = identity;
  }

  TEGULA_DEVICE void add(int lane, V element, int column = 0) {
    lanes[lane].of[column] = By::join(element, lanes[lane].of[column]);
  }
  TEGULA_DEVICE void add(int lane, Totals<V, Columns> elements) {
    lanes[lane] = join_each<By>(elements, lanes[lane]);
  }

  TEGULA_DEVICE Totals<V, Columns> total() {
    TEGULA_UNROLL
    for (int distance = 1; distance < N; distance *= 2) {
      TEGULA_UNROLL
      for (int i = 0; i < N; i += 2 * distance)
        lanes[i] = join_each<By>(lanes[i + distance], lanes[i]);
    }
    return lanes[0];
  }

  Totals<V, Columns> lanes[N];
};

// Joins up to 2^(Levels - 1) equal branches that arrive from left to right. As in counting in
// binary, level k holds a finished branch of 2^k of them while bit k of the count is set.
template <class By, class V, int Levels, int Columns>
struct Branches {
  TEGULA_DEVICE explicit Branches(V identity) : identity(identity) {}

  TEGULA_DEVICE void add(Totals<V, Columns> branch) {
    // Most branches stop at one of the first levels, and all threads at the same one.
    TEGULA_UNROLL
    for (int level = 0; level < Levels; ++level) {
      const int low_bits = count & ((2 << level) - 1);
      if (low_bits == (1 << level) - 1) levels[level] = branch;
      if (low_bits == (2 << level) - 1) branch = join_each<By>(branch, levels[level]);
    }
    ++count;
  }

  TEGULA_DEVICE Totals<V, Columns> total() const {
    Totals<V, Columns> result = Lanes<By, V, 1, Columns>(identity).total();
    TEGULA_UNROLL
    for (int level = 0; level < Levels; ++level) {
      if ((count >> level & 1) != 0) result = join_each<By>(result, levels[level]);
    }
    return result;
  }

  V identity;
  Totals<V, Columns> levels[Levels] = {};
  int count = 0;
};

namespace detail {

// Joins `own` with the neighbouring branch, which the lane at `distance` sends.
template <class By, class V>
TEGULA_DEVICE V join_across(V own, V sent, int lane, int distance) {
  const V other = shuffle_xor(sent, distance);
  constexpr bool kCommutes = kIsSame<By, by_add> || kIsSame<By, by_mul> || !kIsFloat<V>;
  const bool is_upper = kCommutes || (lane & distance) != 0;
  return By::join(is_upper ? own : other, is_upper ? other : own);
}

// The hardware's maximum over `Threads` neighbours. It is one instruction, but may give the other
// zero than the tree does, so this returns whether no row of the warp has a zero.
template <int Threads>
TEGULA_DEVICE bool join_largest(F32& top) {
  TEGULA_UNROLL
  for (int distance = 1; distance < Threads; distance *= 2)
    top = ptx::larger(top, shuffle_xor(top, distance));
  return !ptx::any_in_warp(top == 0);
}

// The least or the largest integer of the warp. The hardware finds the least of unsigned words, so
// other orders are mapped to that one, and 64 bits take the high word first.
template <bool IsLargest, class V>
TEGULA_DEVICE V extreme_in_warp(V own) {
  constexpr Bits<V> kSign = Bits<V>(kIsSigned<V>) << (8 * sizeof(V) - 1);
  constexpr Bits<V> kFlips = IsLargest ? ~kSign : kSign;
  const Bits<V> key = Bits<V>(own) ^ kFlips;
  if constexpr (sizeof(V) == 4) {
    return V(ptx::least_in_warp(key) ^ kFlips);
  } else {
    const U32 high = ptx::least_in_warp(U32(key >> 32));
    const U32 low = ptx::least_in_warp(U32(key >> 32) == high ? U32(key) : ~0u);
    return V((U64(high) << 32 | low) ^ kFlips);
  }
}

template <class By, int Threads, class V>
TEGULA_DEVICE V join_in_warp(V branch, int lane) {
  constexpr bool kPicks = kIsSame<By, by_maximum> || kIsSame<By, by_minimum>;
  if constexpr (kPicks && !kIsFloat<V> && sizeof(V) >= 4 && Threads == 32)
    return extreme_in_warp<kIsSame<By, by_maximum>>(branch);
  if constexpr (kIsSame<By, by_maximum> && kIsSame<V, F32> && Threads > 2) {
    if (F32 top = branch; join_largest<Threads>(top)) return top;
  }
  TEGULA_UNROLL
  for (int distance = 1; distance < Threads; distance *= 2)
    branch = join_across<By>(branch, branch, lane, distance);
  return branch;
}

// The total of `Count` branches in memory, which lie `Stride` apart.
template <class By, int Count, int Stride, class V>
TEGULA_DEVICE V join_stored(const V* first) {
  Lanes<By, V, Count> branches(*first);
  TEGULA_UNROLL
  for (int i = 0; i < Count; ++i) branches.lanes[i].of[0] = first[i * Stride];
  return branches.total().of[0];
}

}  // namespace detail

// Joins the branches of `Threads` neighbouring threads; each gets the total. All threads of the
// block must call it. `shared` holds one V for each warp.
template <class By, int Threads, class V>
TEGULA_DEVICE Totals<V, 1> join_neighbours(Totals<V, 1> own, char* shared, int thread) {
  V branch = detail::join_in_warp<By, (Threads < 32 ? Threads : 32)>(own.of[0], thread);
  if constexpr (Threads > 32) {
    V* const totals = reinterpret_cast<V*>(shared);
    if (thread % 32 == 0) totals[thread / 32] = branch;
    sync_block();
    branch = detail::join_stored<By, Threads / 32, 1>(totals + thread / Threads * (Threads / 32));
    sync_block();
  }
  return {{branch}};
}

// The same for `Threads` threads that lie `Stride` apart, and so fill the block. The totals are
// dealt out in turn to the first `Takers` of them. `shared` holds one V for each thread.
template <class By, int Threads, int Stride, int Takers, class V, int Columns>
TEGULA_DEVICE auto join_strided(Totals<V, Columns> own, char* shared, int thread) {
  constexpr int kInWarp = Stride < 32 ? 32 / Stride : 1;
  V* const totals = reinterpret_cast<V*>(shared);
  Totals<V, Columns / Takers> taken{};
  TEGULA_UNROLL
  for (int k = 0; k < Columns; ++k) {
    const bool takes = thread / Stride == k % Takers;
    V branch = own.of[k];
    TEGULA_UNROLL
    for (int distance = Stride; distance < 32; distance *= 2)
      branch = detail::join_across<By>(branch, branch, thread, distance);
    if constexpr (Threads > kInWarp) {
      totals[thread] = branch;
      sync_block();
      if (takes) {
        branch =
            detail::join_stored<By, Threads / kInWarp, Stride * kInWarp>(totals + thread % Stride);
      }
      sync_block();
    }
    if (takes) taken.of[k / Takers] = branch;
  }
  return taken;
}

// How many groups of lanes each thread takes of `length` elements, when the first of each thread's
// hold `first` in all: a power of two.
TEGULA_DEVICE int groups_for(int64_t length, int64_t first, int most) {
  int groups = 1;
  while (groups < most && groups * first < length) groups *= 2;
  return groups;
}

}  // namespace tegula::simt
