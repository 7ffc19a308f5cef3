// Transposes matrices with a side too short for a square of registers, four lines at a time.
#pragma once

#include "load_store.h"
#include "reduce.h"

namespace tegula::simd::detail {

// A few lines of `length` elements, one element at a time. Steps are along a line, gaps between
// two.
template <class B>
TEGULA_OUTLINE void copy_lines(B* out, int64_t out_step, int64_t out_gap, const B* in,
                               int64_t in_step, int64_t in_gap, int64_t lines, int64_t length) {
  for (int64_t line = 0; line < lines; ++line, out += out_gap, in += in_gap) {
#pragma GCC unroll 4
    for (int64_t k = 0; k < length; ++k) write(out + k * out_step, read<B>(in + k * in_step));
  }
}

// Four registers of 16 bytes: four lines of kLength elements, or kLength quads of four.
template <class B>
struct Quads {
  static constexpr int kLength = 16 / sizeof(B);
  typedef B Part __attribute__((vector_size(16)));
  typedef uint64_t Halves __attribute__((vector_size(16)));

  Part parts[4];

  template <int Half>
  TEGULA_INLINE static Part zip(Part a, Part b) {
    constexpr int kFirst = Half * kLength / 2;
    if constexpr (kLength == 4) {
      return __builtin_shufflevector(a, b, kFirst, kFirst + 4, kFirst + 1, kFirst + 5);
    } else {
      return __builtin_shufflevector(a, b, kFirst, kFirst + 8, kFirst + 1, kFirst + 9, kFirst + 2,
                                     kFirst + 10, kFirst + 3, kFirst + 11);
    }
  }

  // A perfect shuffle, which rotates the bits of each element's position by one.
  TEGULA_INLINE Quads riffled() const {
    return {{zip<0>(parts[0], parts[2]), zip<1>(parts[0], parts[2]), zip<0>(parts[1], parts[3]),
             zip<1>(parts[1], parts[3])}};
  }
  TEGULA_INLINE Quads as_quads() const { return riffled().riffled(); }
  TEGULA_INLINE Quads as_lines() const { return kLength == 4 ? as_quads() : as_quads().riffled(); }

  TEGULA_INLINE static Part read_part(const B* first, int64_t step, int part) {
    if constexpr (kLength == 4) return read<Part>(first + part * step);
    return (Part)Halves{read<uint64_t>(first + 2 * part * step),
                        read<uint64_t>(first + (2 * part + 1) * step)};
  }

  TEGULA_INLINE void write_part(B* first, int64_t step, int part) const {
    if constexpr (kLength == 4) return write(first + part * step, parts[part]);
    write(first + 2 * part * step, uint64_t(((Halves)parts[part])[0]));
    write(first + (2 * part + 1) * step, uint64_t(((Halves)parts[part])[1]));
  }
};

template <class B>
constexpr bool kHasQuads = sizeof(B) == 2 || sizeof(B) == 4;

// The lines lie side by side in `in`. Fewer than four also read, and ignore, what lies between.
template <class B>
TEGULA_OUTLINE void part_lines(B* out, int64_t out_gap, const B* in, int64_t in_step, int64_t lines,
                               int64_t length) {
  int64_t done = 0;
  if constexpr (kHasQuads<B>) {
    using Four = Quads<B>;
    const bool is_close = lines > 1 && in_step >= lines && in_step <= 8;
    const int64_t end = lines >= 4 ? length : is_close ? length - 1 : 0;
    for (; done + Four::kLength <= end; done += Four::kLength) {
      for (int64_t next = 0; next < lines; next += 4) {
        const int64_t line = max(min(next, lines - 4), 0);
        const B* const from = in + (done * in_step + line);
        const Four four =
            Four{{Four::read_part(from, in_step, 0), Four::read_part(from, in_step, 1),
                  Four::read_part(from, in_step, 2), Four::read_part(from, in_step, 3)}}
                .as_lines();
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) {
          if (k < 2 || k < lines) write(out + ((line + k) * out_gap + done), four.parts[k]);
        }
      }
    }
  }
  copy_lines(out + done, 1, out_gap, in + done * in_step, in_step, 1, lines, length - done);
}

// The lines come to lie side by side in `out`. With fewer than four, each quad spills into the
// next, which is written after it.
template <class B>
TEGULA_OUTLINE void join_lines(B* out, int64_t out_step, const B* in, int64_t in_gap, int64_t lines,
                               int64_t length) {
  int64_t done = 0;
  if constexpr (kHasQuads<B>) {
    using Four = Quads<B>;
    const int64_t end = lines >= 4 ? length : lines > 1 && out_step == lines ? length - 1 : 0;
    for (; done + Four::kLength <= end; done += Four::kLength) {
      for (int64_t next = 0; next < lines; next += 4) {
        const int64_t line = max(min(next, lines - 4), 0);
        const auto take = [&](int k) {
          return read<typename Four::Part>(in + (min(line + k, lines - 1) * in_gap + done));
        };
        const Four four = Four{{take(0), take(1), take(2), take(3)}}.as_quads();
#pragma GCC unroll 4
        for (int k = 0; k < 4; ++k) four.write_part(out + (done * out_step + line), out_step, k);
      }
    }
  }
  copy_lines(out + done * out_step, out_step, 1, in + done, 1, in_gap, lines, length - done);
}

}  // namespace tegula::simd::detail
