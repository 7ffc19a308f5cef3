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

namespace tegula::simt {

// The compiler's side of these is in cuda/thread_map.h.
constexpr int kTreeLanes = 2048;
constexpr int kPackSize = 8;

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

// Joins the branches of `Threads` neighbouring threads; each gets the total. All threads of the
// block must call it. `shared` holds one V for each warp.
template <class By, int Threads, class V>
TEGULA_DEVICE V join_neighbours(V branch, char* shared) {
  const int thread = thread_index();
  TEGULA_UNROLL
  for (int distance = 1; distance < Threads && distance < 32; distance *= 2) {
    const V other = shuffle_xor(branch, distance);
    const bool is_upper = (thread & distance) != 0;
    branch = By::join(is_upper ? branch : other, is_upper ? other : branch);
  }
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
TEGULA_DEVICE V join_strided(V branch, char* shared) {
  V* const own = reinterpret_cast<V*>(shared) + thread_index();
  const int position = thread_index() / Stride;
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
