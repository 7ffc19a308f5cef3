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

// N neighbouring lanes, in one thread's registers.
template <class By, class V, int N>
struct Lanes {
  TEGULA_DEVICE explicit Lanes(V identity) {
    TEGULA_UNROLL
    for (int i = 0; i < N; ++i) lanes[i] = identity;
  }

  TEGULA_DEVICE void add(int lane, V element) { lanes[lane] = By::join(element, lanes[lane]); }

  TEGULA_DEVICE V total() {
    TEGULA_UNROLL
    for (int distance = 1; distance < N; distance *= 2) {
      TEGULA_UNROLL
      for (int i = 0; i < N; i += 2 * distance) lanes[i] = By::join(lanes[i + distance], lanes[i]);
    }
    return lanes[0];
  }

  V lanes[N];
};

// Joins up to 2^(Levels - 1) equal branches that arrive from left to right. As in counting in
// binary, level k holds a finished branch of 2^k of them while bit k of the count is set.
template <class By, class V, int Levels>
struct Branches {
  TEGULA_DEVICE explicit Branches(V identity) : identity(identity) {}

  TEGULA_DEVICE void add(V branch) {
    bool carries = true;
    TEGULA_UNROLL
    for (int level = 0; level < Levels; ++level) {
      const bool is_taken = (count >> level & 1) != 0;
      const V joined = By::join(branch, levels[level]);
      levels[level] = carries && !is_taken ? branch : levels[level];
      carries = carries && is_taken;
      branch = joined;
    }
    ++count;
  }

  TEGULA_DEVICE V total() const {
    V result = identity;
    TEGULA_UNROLL
    for (int level = 0; level < Levels; ++level) {
      if ((count >> level & 1) != 0) result = By::join(result, levels[level]);
    }
    return result;
  }

  V identity;
  V levels[Levels] = {};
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

}  // namespace detail

// Joins the branches of `Threads` neighbouring threads; each gets the total. All threads of the
// block must call it. `shared` holds one V for each warp.
template <class By, int Threads, class V>
TEGULA_DEVICE V join_neighbours(V branch, char* shared, int thread) {
  branch = detail::join_in_warp<By, (Threads < 32 ? Threads : 32)>(branch, thread);
  if constexpr (Threads > 32) {
    constexpr int kWarps = Threads / 32;
    V* const totals = reinterpret_cast<V*>(shared);
    if (thread % 32 == 0) totals[thread / 32] = branch;
    sync_block();
    Lanes<By, V, kWarps> warps(branch);
    TEGULA_UNROLL
    for (int i = 0; i < kWarps; ++i) warps.lanes[i] = totals[thread / Threads * kWarps + i];
    branch = warps.total();
    sync_block();
  }
  return branch;
}

// The same for `Threads` threads that lie `Stride` apart; only the first gets the total. `shared`
// holds one V for each thread.
template <class By, int Threads, int Stride, class V>
TEGULA_DEVICE V join_strided(V branch, char* shared, int thread) {
  V* const own = reinterpret_cast<V*>(shared) + thread;
  const int position = thread / Stride;
  TEGULA_UNROLL
  for (int distance = 1; distance < Threads; distance *= 2) {
    if (position % (2 * distance) == distance) *own = branch;
    sync_block();
    if (position % (2 * distance) == 0) branch = By::join(own[distance * Stride], branch);
  }
  if constexpr (Threads > 1) sync_block();
  return branch;
}

// How many packs of lanes each of `threads` threads takes, for `length` elements: a power of two.
TEGULA_DEVICE int packs_per_thread(int64_t length, int threads) {
  int packs = 1;
  while (packs * threads * kPackSize < min(length, int64_t{kTreeLanes})) packs *= 2;
  return packs;
}

}  // namespace tegula::simt
