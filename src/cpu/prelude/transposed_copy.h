// Copies a matrix to its transpose, a square of whole registers at a time. On Zen 4 that takes a
// tenth of the time of loading the elements one by one.
#pragma once

#include "load_store.h"
#include "reduce.h"
#include "thin_transpose.h"
#include "transpose.h"
#ifdef TEGULA_AVX512
#include "masked_transpose.h"
#endif

namespace tegula::simd {

namespace detail {

// Registers are transposed in words. Narrower elements change places within the words first.
template <class B>
using Word = typename UnsignedOfSize<sizeof(B) == 8 ? 8 : 4>::Type;
template <class B>
constexpr int kPerWord = sizeof(Word<B>) / sizeof(B);
template <class B>
constexpr int kSquareSide = Vector<Word<B>>::kSize * kPerWord<B>;

// A side as short as the three colours of a picture would leave most of each square empty.
template <class B>
constexpr int kShortestSide = kHasQuads<B> || kSquareSide<B> < 8 ? kSquareSide<B> : 8;

// Element `member` of each word of kPerWord rows, side by side.
template <class B>
TEGULA_INLINE auto members_of_rows(const B* first, int64_t step, int member) {
  using Words = Native<Word<B>>;
  constexpr int kBits = 8 * sizeof(B);
  Words words{};
#pragma GCC unroll 4
  for (int row = 0; row < kPerWord<B>; ++row)
    words |= (read<Words>(first + row * step) >> (kBits * member) & B(-1)) << (kBits * row);
  return Vector<Word<B>>{words};
}

// No hardware prefetcher follows so many rows. Past the end of this tile lies the next.
constexpr int kElementsAhead = 64;

template <class B, int... I>
TEGULA_OUTLINE void transpose_square(B* out, int64_t out_step, const B* in, int64_t in_step,
                                     Indices<I...> indices) {
  constexpr int kGroup = kPerWord<B>;
#pragma GCC unroll 1
  for (int member = 0; member < kGroup; ++member) {
    const B* const later = static_cast<B*>(lane_address<B>(in, kElementsAhead + member, in_step));
    (prefetch(lane_address<B>(later, I * kGroup, in_step)), ...);
    Vector<Word<B>> rows[] = {members_of_rows(in + I * kGroup * in_step, in_step, member)...};
    transpose(rows, indices);
    B* const to = out + member * out_step;
    ((write(to + I * kGroup * out_step, rows[I].v),
      prefetch(lane_address<B>(to + I * kGroup * out_step, kElementsAhead))),
     ...);
  }
}

// Rows of up to one register.
template <class B>
TEGULA_INLINE void copy_rows(B* out, int64_t out_step, const B* in, int64_t in_step, int64_t rows,
                             int64_t length) {
  for (int64_t i = 0; i < rows; ++i, out += out_step, in += in_step) {
#ifdef TEGULA_AVX512
    const __mmask64 bytes = _bzhi_u64(~0ull, length * sizeof(B));
    _mm512_mask_storeu_epi8(out, bytes, _mm512_maskz_loadu_epi8(bytes, in));
#else
    __builtin_memcpy(out, in, length * sizeof(B));
#endif
  }
}

template <class B>
TEGULA_OUTLINE void copy_squares(B* out, int64_t out_step, const B* in, int64_t in_step,
                                 int64_t rows, int64_t columns) {
  constexpr int kSide = kSquareSide<B>;
  alignas(64) B square[kSide][kSide], turned[kSide][kSide];
  // The last square along each side overlaps the one before, if there is one.
  const int64_t height = min(rows, kSide), width = min(columns, kSide);
  for (int64_t left = 0; left < columns; left += kSide) {
    for (int64_t top = 0; top < rows; top += kSide) {
      const int64_t i = min(top, rows - height), j = min(left, columns - width);
      const B* from = in + (j * in_step + i);
      B* to = out + (i * out_step + j);
      if (kShortestSide<B> == kSide || (height == kSide && width == kSide)) {
        transpose_square(to, out_step, from, in_step, IndicesOf<Word<B>>{});
      } else {
        copy_rows(square[0], kSide, from, in_step, width, height);
        transpose_square(turned[0], kSide, square[0], kSide, IndicesOf<Word<B>>{});
        copy_rows(to, out_step, turned[0], kSide, height, width);
      }
    }
  }
}

}  // namespace detail

// out[i * out_step + j] = in[j * in_step + i], bit for bit, for i < rows and j < columns. The two
// do not overlap, and no other element is touched.
template <class T>
TEGULA_INLINE void copy_transposed(T* out, int64_t out_step, const T* in, int64_t in_step,
                                   int64_t rows, int64_t columns) {
  using namespace detail;
  using B = Bits<T>;
  B* const to = reinterpret_cast<B*>(out);
  const B* const from = reinterpret_cast<const B*>(in);
  if (rows <= 0 || columns <= 0) return;
  if (columns < kShortestSide<B> && columns <= rows)
    return join_lines(to, out_step, from, in_step, columns, rows);
  if (rows < kShortestSide<B>) return part_lines(to, out_step, from, in_step, rows, columns);
  copy_squares(to, out_step, from, in_step, rows, columns);
}

}  // namespace tegula::simd
