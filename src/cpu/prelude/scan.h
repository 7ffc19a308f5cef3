// Running sums and products, in the order of the IR's kScanChunk: each chunk by itself, and then
// each result joined to the carry of the chunks before.
//
// Both routines take `rows` series of `length` elements from `in` to `out`, which are the same
// memory or do not overlap.
#pragma once

#include "reduce.h"
#include "transpose.h"

namespace tegula::simd {

namespace detail {

template <class By, class T>
TEGULA_INLINE T join_scanned(T newcomer, T total) {
  return __is_same(By, by_add) ? newcomer + total : newcomer * total;
}

// What leaves every element as it is, even -0.
template <class By, class T>
constexpr T kScanStart = __is_same(By, by_add) ? -T(0) : T(1);

// The carries of one register of totals.
template <class T>
struct Carries {
  using Element = T;
  Native<T> lanes;

  TEGULA_INLINE static Carries all(T carry) { return {broadcast(carry).v}; }
  TEGULA_INLINE static Carries at(const T* carries) { return {read<Native<T>>(carries)}; }
  template <class By>
  TEGULA_INLINE Native<T> joined(Native<T> totals) const {
    return join_scanned<By>(totals, lanes);
  }
};
template <>
struct Carries<float> {
  using Element = double;
  F64 lanes;

  TEGULA_INLINE static Carries all(double carry) { return {splat(carry)}; }
  TEGULA_INLINE static Carries at(const double* carries) { return {load(carries)}; }
  template <class By>
  TEGULA_INLINE F32::Native joined(F32::Native totals) const {
    return narrow(By::join(widen(F32{totals}), lanes)).v;
  }
};
template <class T>
using Carry = typename Carries<T>::Element;

template <class By, class T>
TEGULA_INLINE Carry<T> carried(T total, Carry<T> carry) {
  return join_scanned<By>(Carry<T>(total), carry);
}

template <class By, class T>
TEGULA_INLINE void scan_one_by_one(T* out, const T* in, int64_t length, T total) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < length; ++i)
    write(out + i, total = join_scanned<By>(read<T>(in + i), total));
}

// Runs through each of `pieces`, no more than a register has lanes. They are transposed a square at
// a time, so that each has a lane. Lanes to spare repeat the last piece.
template <class By, class T, int... I>
TEGULA_OUTLINE void scan_pieces(T* out, int64_t out_step, const T* in, int64_t in_step,
                                int64_t pieces, int64_t length, Indices<I...> lanes) {
  constexpr int kSide = sizeof...(I);
  const T* const from[] = {in + min(I, pieces - 1) * in_step...};
  T* const to[] = {out + min(I, pieces - 1) * out_step...};
  Native<T> totals = broadcast(kScanStart<By, T>).v;
  int64_t done = 0;
  for (; done + kSide <= length; done += kSide) {
    Vector<T> square[] = {{read<Native<T>>(from[I] + done)}...};
    transpose(square, lanes);
    ((square[I].v = totals = join_scanned<By>(square[I].v, totals)), ...);
    transpose(square, lanes);
    (write(to[I] + done, square[I].v), ...);
  }
  for (int64_t piece = 0; piece < pieces && done < length; ++piece)
    scan_one_by_one<By>(to[piece] + done, from[piece] + done, length - done, T(totals[piece]));
}

// Joins the chunks of a row from `start` on, which is not the first, to their carries. Gives the
// next carry.
template <class By, class T>
TEGULA_OUTLINE Carry<T> carry_chunks(T* row, int64_t start, int64_t end, Carry<T> carry) {
  constexpr int kSize = Vector<T>::kSize;
  const auto join_register = [&](int64_t at, Carries<T> before) __attribute__((always_inline)) {
    write(row + at, before.template joined<By>(read<Native<T>>(row + at)));
  };
  for (; start + kScanChunk <= end; start += kScanChunk) {
    const auto before = Carries<T>::all(carry);
    carry = carried<By>(read<T>(row + start + kScanChunk - 1), carry);
#pragma GCC unroll 8
    for (int64_t i = 0; i < kScanChunk; i += kSize) join_register(start + i, before);
  }
  for (; start + kSize <= end; start += kSize) join_register(start, Carries<T>::all(carry));
  for (; start < end; ++start) write(row + start, T(carried<By>(read<T>(row + start), carry)));
  return carry;
}

// The lanes take the chunks of one row.
template <class By, class T>
TEGULA_INLINE void scan_long_row(T* out, const T* in, int64_t length) {
  constexpr int64_t kBlock = Vector<T>::kSize * kScanChunk;
  Carry<T> carry{};
  for (int64_t start = 0; start < length; start += kBlock) {
    const int64_t end = min(start + kBlock, length), rest = (end - start) % kScanChunk;
    if (end - start > rest) {
      scan_pieces<By>(out + start, kScanChunk, in + start, kScanChunk, (end - start) / kScanChunk,
                      kScanChunk, IndicesOf<T>{});
    }
    scan_one_by_one<By>(out + end - rest, in + end - rest, rest, kScanStart<By, T>);
    if (end <= kScanChunk) return;
    if (start == 0) carry = read<T>(out + kScanChunk - 1);
    carry = carry_chunks<By>(out, max(start, kScanChunk), end, carry);
  }
}

// The lanes take a row each.
template <class By, class T>
TEGULA_INLINE void scan_short_rows(T* out, int64_t out_pitch, const T* in, int64_t in_pitch,
                                   int64_t rows, int64_t length) {
  for (int64_t start = 0; start < length; start += kScanChunk) {
    scan_pieces<By>(out + start, out_pitch, in + start, in_pitch, rows,
                    min(kScanChunk, length - start), IndicesOf<T>{});
  }
  for (int64_t row = 0; row < rows && length > kScanChunk; ++row, out += out_pitch)
    carry_chunks<By>(out, kScanChunk, length, read<T>(out + kScanChunk - 1));
}

}  // namespace detail

// Each series is contiguous, and they lie a pitch apart.
template <class By, class T>
TEGULA_OUTLINE void scan_rows(T* out, int64_t out_pitch, const T* in, int64_t in_pitch,
                              int64_t rows, int64_t length) {
  using namespace detail;
  constexpr int kSize = Vector<T>::kSize;
  for (int64_t row = 0, taken; row < rows; row += taken) {
    T* const to = out + row * out_pitch;
    const T* const from = in + row * in_pitch;
    taken = 1;
    if (!kIsFloat<T> || length < kSize) {
      // Integers come out the same in any order, and an addition takes one cycle.
      scan_one_by_one<By>(to, from, length, kScanStart<By, T>);
    } else if constexpr (kIsFloat<T>) {
      if (length < min(rows - row, kSize) * kScanChunk) {
        taken = min(rows - row, kSize);
        scan_short_rows<By>(to, out_pitch, from, in_pitch, taken, length);
      } else {
        scan_long_row<By>(to, from, length);
      }
    }
  }
}

// The series lie side by side, and the elements of each a step apart.
template <class By, class T>
TEGULA_OUTLINE void scan_columns(T* out, int64_t out_step, const T* in, int64_t in_step,
                                 int64_t rows, int64_t length) {
  using namespace detail;
  constexpr int kSize = Vector<T>::kSize;
  // The totals and carries of this many take up to 12 KB of the first cache.
  constexpr int64_t kBand = 4096 / sizeof(T);
  // A band's lines lie apart, where the hardware's prefetcher loses them.
  constexpr int64_t kStepsAhead = 8;
  alignas(64) T totals[kBand];
  alignas(64) Carry<T> carries[kBand];
  for (int64_t first = 0; first < rows; first += kBand) {
    const int64_t width = min(kBand, rows - first);
    for (int64_t j = 0; j < width; ++j) carries[j] = kScanStart<By, T>;
    const int64_t whole = width - width % kSize;
    for (int64_t start = 0; start < length; start += kScanChunk) {
      const int64_t end = min(start + kScanChunk, length);
      for (int64_t j = 0; j < whole; j += kSize) write(totals + j, broadcast(kScanStart<By, T>).v);
      for (int64_t i = start; i < end && whole > 0; ++i) {
        T* const to = out + (i * out_step + first);
        const T* const from = in + (i * in_step + first);
        for (int64_t j = 0; j < whole; j += kSize) {
          prefetch(lane_address<T>(from + j, kStepsAhead, in_step));
          prefetch(lane_address<T>(to + j, kStepsAhead, out_step));
          const auto total =
              join_scanned<By>(read<Native<T>>(from + j), read<Native<T>>(totals + j));
          write(totals + j, total);
          write(to + j, Carries<T>::at(carries + j).template joined<By>(total));
        }
      }
      for (int64_t j = 0; j < whole && end < length; ++j)
        carries[j] = carried<By>(totals[j], carries[j]);
      for (int64_t j = whole; j < width; ++j) {
        T total = kScanStart<By, T>;
        const Carry<T> carry = carries[j];
        for (int64_t i = start; i < end; ++i) {
          total = join_scanned<By>(read<T>(in + (i * in_step + first + j)), total);
          write(out + (i * out_step + first + j), T(carried<By>(total, carry)));
        }
        carries[j] = carried<By>(total, carry);
      }
    }
  }
}

}  // namespace tegula::simd
