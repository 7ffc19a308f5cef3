// Transposes thin matrices in whole registers, for AVX-512 and elements of 2 to 8 bytes.
//
// `Ways` registers hold either as many lines, or the same elements with the lines side by side.
// Each round of perfect shuffles takes them one step from the first form to the second.
#pragma once

#include "load_store.h"
#include "reduce.h"

namespace tegula::simd::detail {

template <class B>
struct Wide {
  static constexpr int kSize = 64 / sizeof(B);
  typedef B Lanes __attribute__((vector_size(64)));

  template <int... I>
  TEGULA_INLINE static Lanes count_up(Indices<I...>) {
    return Lanes{I...};
  }
  TEGULA_INLINE static Lanes numbers() { return count_up(typename CountTo<kSize>::Type{}); }
  TEGULA_INLINE static uint32_t first(int64_t count) { return _bzhi_u32(~0u, count); }

#define TEGULA_BY_WIDTH(result, function, ...) \
  if constexpr (sizeof(B) == 2)                \
    return (result)function##16(__VA_ARGS__);  \
  else if constexpr (sizeof(B) == 4)           \
    return (result)function##32(__VA_ARGS__);  \
  else                                         \
    return (result)function##64(__VA_ARGS__)

  TEGULA_INLINE static Lanes pick(Lanes a, Lanes b, Lanes places) {
    TEGULA_BY_WIDTH(Lanes, _mm512_permutex2var_epi, (__m512i)a, (__m512i)places, (__m512i)b);
  }
  TEGULA_INLINE static Lanes read_into(Lanes others, uint32_t mask, const void* from) {
    TEGULA_BY_WIDTH(Lanes, _mm512_mask_loadu_epi, (__m512i)others, mask, from);
  }
  TEGULA_INLINE static void write_some(void* to, uint32_t mask, Lanes lanes) {
    TEGULA_BY_WIDTH(void, _mm512_mask_storeu_epi, to, mask, (__m512i)lanes);
  }
#undef TEGULA_BY_WIDTH
};

// How `lines` lie side by side in memory, a `step` for each of `length` places.
template <class B, int Ways>
struct SideBySide {
  static constexpr int kSize = Wide<B>::kSize, kPlaces = kSize / Ways;

  // The places of a register are one masked access if they fit in one, and else one each.
  TEGULA_INLINE SideBySide(int64_t step, int64_t lines, int64_t length)
      : pieces(step >= lines && step <= Ways && length >= kSize ? 1 : kPlaces),
        pitch(pieces == 1 && kPlaces > 1 ? step : Ways),
        mask(Wide<B>::first(lines)) {
    for (int place = pieces; place < kPlaces; ++place) mask |= mask << pitch;
  }

  int pieces;
  // Between places, in a register as it is read or written.
  B pitch;
  uint32_t mask;
};

// No hardware prefetcher follows lines that are this short.
constexpr int64_t kShortLineBytes = 2048;

// As `join_lines`, for more than Ways / 2 lines unless that is 2.
template <class B, int... I>
TEGULA_OUTLINE void zip_lines(B* out, int64_t step, const B* in, int64_t gap, int64_t lines,
                              int64_t length, Indices<I...>) {
  using W = Wide<B>;
  using Lanes = typename W::Lanes;
  constexpr int kWays = sizeof...(I), kHalf = kWays / 2, kSize = W::kSize;
  const SideBySide<B, kWays> side(step, lines, length);
  const auto zipped = [](Lanes lane) { return (lane >> 1) + (lane & 1) * kSize; };
  // The last round also closes up the lanes that have no line.
  const Lanes place = W::numbers() * B(1024 / side.pitch + 1) >> 10;
  const Lanes usual = zipped(W::numbers());
  const Lanes last = zipped(W::numbers() + place * B(kWays - side.pitch));
  const int64_t count = min(length, kSize);
  const bool is_block = gap == length && length * int64_t{sizeof(B)} <= kShortLineBytes;
  const int64_t ahead = is_block ? lines * gap : 4 * kSize;
  for (int64_t next = 0; next < length; next += kSize) {
    const int64_t start = min(next, length - count);
    const auto take = [&](int line) __attribute__((always_inline)) {
      if (line > (kWays == 4 ? 0 : kHalf) && line >= lines) return Lanes{};
      const B* const from = in + (line * gap + start);
      prefetch(lane_address<B>(from, ahead));
      return W::read_into(Lanes{}, W::first(count), from);
    };
    Lanes all[] = {take(I)...};
#pragma GCC unroll 4
    for (int done = 1; done < kWays; done *= 2) {
      const Lanes low = done == kHalf ? last : usual;
      const Lanes turned[] = {W::pick(all[I / 2], all[I / 2 + kHalf], low + I % 2 * kSize / 2)...};
      ((all[I] = turned[I]), ...);
    }
    for (int piece = 0; piece < side.pieces; ++piece) {
      const void* const to = lane_address<B>(out + (start + piece) * step, -piece * kWays);
      const uint32_t mask = side.mask << piece * kWays;
      (void)((I * side.kPlaces + piece < count &&
              (W::write_some(lane_address<B>(to, I * side.kPlaces, step), mask, all[I]), true)) &&
             ...);
    }
  }
}

// As `part_lines`, for the same.
template <class B, int... I>
TEGULA_OUTLINE void unzip_lines(B* out, int64_t gap, const B* in, int64_t step, int64_t lines,
                                int64_t length, Indices<I...>) {
  using W = Wide<B>;
  using Lanes = typename W::Lanes;
  constexpr int kWays = sizeof...(I), kHalf = kWays / 2, kSize = W::kSize;
  const SideBySide<B, kWays> side(step, lines, length);
  // The first round also spreads the places out to `kWays` lanes each.
  const Lanes usual = 2 * W::numbers();
  const Lanes first = usual - usual % kSize / kWays * B(kWays - side.pitch);
  const int64_t count = min(length, kSize);
  const int64_t ahead = max(kShortLineBytes / int64_t{sizeof(B)}, 2 * kSize * step);
  for (int64_t next = 0; next < length; next += kSize) {
    const int64_t start = min(next, length - count);
    Lanes all[kWays] = {};
    for (int piece = 0; piece < side.pieces; ++piece) {
      const void* const from = lane_address<B>(in + (start + piece) * step, -piece * kWays);
      const uint32_t mask = side.mask << piece * kWays;
      const auto take = [&](int k) __attribute__((always_inline)) {
        const void* const at = lane_address<B>(from, k * side.kPlaces, step);
        prefetch(lane_address<B>(at, ahead));
        all[k] = W::read_into(all[k], mask, at);
        return true;
      };
      (void)((I * side.kPlaces + piece < count && take(I)) && ...);
    }
#pragma GCC unroll 4
    for (int done = 1; done < kWays; done *= 2) {
      const Lanes even = done == 1 ? first : usual;
      const Lanes turned[] = {
          W::pick(all[I % kHalf * 2], all[I % kHalf * 2 + 1], even + I / kHalf)...};
      ((all[I] = turned[I]), ...);
    }
    (void)((I < lines && (W::write_some(out + (I * gap + start), W::first(count), all[I]), true)) &&
           ...);
  }
}

// Calls visit(first line, lines, ways) for groups that cover `lines`. The last may overlap.
template <class B, class Visit>
TEGULA_INLINE void each_group_of_lines(int64_t lines, Visit visit) {
  constexpr int kMost = sizeof(B) == 8 ? 8 : 16;
  if (lines <= 4) return visit(0, lines, CountTo<4>::Type{});
  if (lines <= kMost / 2) return visit(0, lines, typename CountTo<kMost / 2>::Type{});
  const int64_t count = min(lines, kMost);
  for (int64_t next = 0; next < lines; next += kMost)
    visit(min(next, lines - count), count, typename CountTo<kMost>::Type{});
}

// These two are preferred to those of thin_transpose.h, which are left with single bytes. Here the
// lines lie side by side in `in`. Steps are along a line, gaps between two.
template <class B>
  requires(sizeof(B) > 1)
TEGULA_INLINE void part_lines(B* out, int64_t out_gap, const B* in, int64_t in_step, int64_t lines,
                              int64_t length) {
  each_group_of_lines<B>(lines, [&](int64_t line, int64_t count, auto ways) {
    unzip_lines(out + line * out_gap, out_gap, in + line, in_step, count, length, ways);
  });
}

// They come to lie side by side in `out`.
template <class B>
  requires(sizeof(B) > 1)
TEGULA_INLINE void join_lines(B* out, int64_t out_step, const B* in, int64_t in_gap, int64_t lines,
                              int64_t length) {
  each_group_of_lines<B>(lines, [&](int64_t line, int64_t count, auto ways) {
    zip_lines(out + line, out_step, in + line * in_gap, in_gap, count, length, ways);
  });
}

}  // namespace tegula::simd::detail
