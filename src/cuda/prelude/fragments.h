// Tiles in registers, laid out as the tensor cores leave their sums.
//
// A tile is cut into blocks of 16 by 16, which are dealt in turn to a grid of warps. In each block,
// lane 4g + t holds rows g and g + 8, at columns 2t, 2t + 1, 2t + 8 and 2t + 9. A thread's share is
// an array [row slot][column slot]. Where an element lives does not depend on the tile's size.
#pragma once

#include "convert.h"
#include "reduce.h"

namespace tegula::simt {

template <int Down, int Across>
struct Warps {
  static constexpr int kDown = Down, kAcross = Across;

  TEGULA_DEVICE explicit Warps(unsigned thread)
      : lane(thread % 32), down(thread / 32 / Across % Down), across(thread / 32 % Across) {}

  // The first row and column of this warp's i-th blocks.
  TEGULA_DEVICE int block_row(int i) const { return (i * Down + down) * 16; }
  TEGULA_DEVICE int block_column(int i) const { return (i * Across + across) * 16; }

  TEGULA_DEVICE int row(int slot) const { return block_row(slot / 2) + slot % 2 * 8 + lane / 4; }
  TEGULA_DEVICE int column(int slot) const {
    return block_column(slot / 4) + slot / 2 % 2 * 8 + lane % 4 * 2 + slot % 2;
  }
  // True in one of the threads that share each row.
  TEGULA_DEVICE bool leads_row() const { return lane % 4 == 0 && across == 0; }

  int lane, down, across;
};

namespace detail {

// Lanes at `Distance` hold neighbouring branches in each slot. One of them finishes the even slots
// and the other the odd ones, which halves the slots with one shuffle for each pair, and leaves
// neighbours at the quad's other distance.
template <class By, int Distance, class V, int N>
TEGULA_DEVICE V join_quad(const V (&branches)[N], V identity, int lane) {
  if constexpr (N == 1) {
    const V half = join_across<By>(branches[0], branches[0], lane, Distance);
    return join_across<By>(half, half, lane, 3 - Distance);
  } else {
    const bool takes_odd = (lane & Distance) != 0;
    V joined[(N + 1) / 2];
    TEGULA_UNROLL
    for (int i = 0; i < N; i += 2) {
      const V even = branches[i], odd = i + 1 < N ? branches[(i + 1) % N] : identity;
      joined[i / 2] =
          join_across<By>(takes_odd ? odd : even, takes_odd ? even : odd, lane, Distance);
    }
    return join_quad<By, 3 - Distance>(joined, identity, lane);
  }
}

}  // namespace detail

// The total of a row that lies within one warp, by the tree of reduce.h, in each of its threads.
// Slots past the row's end hold `identity`. The whole warp must call this.
template <class By, class V, int N>
TEGULA_DEVICE V join_row(const V (&slots)[N], V identity, int lane) {
  if constexpr (detail::kIsSame<By, by_maximum> && detail::kIsSame<V, F32>) {
    F32 top = slots[0];
    TEGULA_UNROLL
    for (int i = 1; i < N; ++i) top = ptx::larger(top, slots[i]);
    if (detail::join_largest<4>(top)) return top;
  }
  V pairs[N / 2];
  TEGULA_UNROLL
  for (int i = 0; i < N; i += 2) pairs[i / 2] = By::join(slots[i + 1], slots[i]);
  // The tree starts each lane from the identity. That changes only the sign of a zero sum, so once
  // is enough.
  return By::join(detail::join_quad<By, 1>(pairs, identity, lane), identity);
}

}  // namespace tegula::simt
