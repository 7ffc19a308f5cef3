// Transposing a square of registers.
#pragma once

#include "types.h"

namespace tegula::simd::detail {

// Elements in a 128-bit part. x86 has one-instruction shuffles within parts, and of whole parts.
template <class E>
constexpr int kPartSize = 16 / sizeof(E);

// Within each part, interleaves the low (0) or high (1) halves of a and b.
template <int Which, class E, int... I>
TEGULA_INLINE auto zip_in_parts(Vector<E> a, Vector<E> b, Indices<I...>) {
  constexpr int kPart = kPartSize<E>, kSize = sizeof...(I);
  return Vector<E>{__builtin_shufflevector(
      a.v, b.v, (I / kPart * kPart + Which * kPart / 2 + I % kPart / 2 + I % 2 * kSize)...)};
}

// The even (0) or odd (1) parts of a followed by b.
template <int Which, class E, int... I>
TEGULA_INLINE auto alternate_parts(Vector<E> a, Vector<E> b, Indices<I...>) {
  constexpr int kPart = kPartSize<E>;
  return Vector<E>{
      __builtin_shufflevector(a.v, b.v, ((I / kPart * 2 + Which) * kPart + I % kPart)...)};
}

// Row I after one round of shuffles. The first rounds transpose the small squares that are one part
// wide, and the rest move those squares to their places.
template <bool InParts, int I, class E>
TEGULA_INLINE auto shuffled_row(const Vector<E>* rows) {
  constexpr int kPart = kPartSize<E>, kHalf = Vector<E>::kSize / 2;
  if constexpr (InParts) {
    constexpr int kFirst = I / kPart * kPart + I % kPart / 2;
    return zip_in_parts<I % 2>(rows[kFirst], rows[kFirst + kPart / 2], IndicesOf<E>{});
  } else {
    constexpr int kFirst = I % kHalf / kPart * 2 * kPart + I % kPart;
    return alternate_parts<I / kHalf>(rows[kFirst], rows[kFirst + kPart], IndicesOf<E>{});
  }
}

// The indices count the rows. `Done` doubles with each round.
template <int Done = 1, class E, int... I>
TEGULA_INLINE void transpose(Vector<E>* rows, Indices<I...> indices) {
  const Vector<E> shuffled[] = {shuffled_row<(Done < kPartSize<E>), I>(rows)...};
  ((rows[I] = shuffled[I]), ...);
  if constexpr (2 * Done < sizeof...(I)) transpose<2 * Done>(rows, indices);
}

}  // namespace tegula::simd::detail
