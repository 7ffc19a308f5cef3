// Vectors whose index divides the coordinate, as a convolution's or a padded reshape's does. Each
// is a few runs of lanes, within which the quotients stand still and the index is linear.
#pragma once

#include "load_store.h"
#include "reduce.h"

namespace tegula::simd {

// floor_div(a, b), without dividing if that is `guess` or the next number.
TEGULA_INLINE int64_t floor_div_near(int64_t a, int64_t b, int64_t guess) {
  const int64_t rest = a - guess * b;
  if (__builtin_expect(rest < 0 || rest - b >= b || b <= 0, 0)) return floor_div(a, b);
  return rest < b ? guess : guess + 1;
}

// A run of `length` lanes. Those from `first` to `last`, counted from its start, have a source.
struct Piece {
  int64_t length, first, last;
};

// Calls visit(lane, first, last) for each run, with the run's start and its lanes that have a
// source.
template <class PieceAt, class Visit>
TEGULA_INLINE void for_each_piece(int64_t count, PieceAt piece_at, Visit visit) {
  for (int64_t lane = 0; lane < count;) {
    const Piece piece = piece_at(lane);
    const int64_t length = min(max(piece.length, 1), count - lane);
    visit(lane, lane + max(piece.first, 0), lane + min(piece.last, length));
    lane += length;
  }
}

template <class PieceAt>
TEGULA_INLINE Mask mask_of_pieces(int64_t count, PieceAt piece_at) {
  Mask mask{};
  for_each_piece(count, piece_at, [&](int64_t /*lane*/, int64_t first, int64_t last) {
    mask = bit_or(mask, lanes_between(first, last));
  });
  return mask;
}

// Lane i of the first `count` is before[i] if i < seam, and otherwise after[i].
template <class T>
TEGULA_INLINE detail::Register<T> load_two_pieces(const T* before, const T* after, int64_t seam,
                                                  int64_t count) {
  const int64_t first = min(seam, count);
  return select(lanes_between(0, first), load(before, 0, first), load(after, first, count));
}

// A run starts at address_of(lane), and goes on by `step`.
template <class T, class PieceAt, class AddressOf>
TEGULA_INLINE detail::Register<T> load_pieces(int64_t count, int64_t step, PieceAt piece_at,
                                              AddressOf address_of) {
  detail::Register<T> result{};
  for_each_piece(count, piece_at, [&](int64_t lane, int64_t first, int64_t last) {
    const T* p = static_cast<const T*>(detail::lane_address<T>(address_of(lane), -lane, step));
    result = select(lanes_between(first, last),
                    step == 1 ? load(p, first, last) : load_strided(p, step, first, last), result);
  });
  return result;
}

}  // namespace tegula::simd
