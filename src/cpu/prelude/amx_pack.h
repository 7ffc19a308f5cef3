// Brings the operands of a product into the two forms that AMX reads.
//
// A "line" is a row of a or a column of b, and a "word" is four bytes of one. A left square has a
// line in each row. A right square is its transpose: row k has word k of each line. Both are zero
// past the end of the depth and past the last line.
//
// The library builds this too, for any processor, to check the unit. So only the innermost steps
// use the vector prelude.
#pragma once

#include "amx.h"
#include "matrix.h"

#ifdef TEGULA_AVX512
#include "load_store.h"
#include "transpose.h"
#endif

namespace tegula::simd::detail {

// A matrix of `count` lines that are `depth` long, each of them a column.
struct Lines {
  const char* data;
  int64_t count, depth;
  // As in Matrix, but in bytes.
  int64_t depth_step, line_step, block_width, block_step;

  const char* at(int64_t line, int64_t k) const {
    const int64_t block = block_width > 0 ? line >> __builtin_ctzll(block_width) : 0;
    return data + (k * depth_step + block * block_step + (line - block * block_width) * line_step);
  }
};

// `out` may be what `rows` points to.
TEGULA_OUTLINE void transpose_words(const void* rows, int64_t pitch, Square& out) {
  const char* const in = static_cast<const char*>(rows);
#ifdef TEGULA_AVX512
  U32 square[kAmxRows];
#pragma GCC unroll 16
  for (int i = 0; i < kAmxRows; ++i) square[i].v = read<U32::Native>(in + i * pitch);
  transpose(square, IndicesOf<uint32_t>{});
#pragma GCC unroll 16
  for (int i = 0; i < kAmxRows; ++i) write(out.words[i], square[i].v);
#else
  Square turned;
  for (int64_t i = 0; i < kAmxRows; ++i) {
    for (int64_t j = 0; j < kAmxRows; ++j)
      __builtin_memcpy(&turned.words[j][i], in + i * pitch + 4 * j, 4);
  }
  out = turned;
#endif
}

// A right square, from lines that lie side by side.
template <int Size>
TEGULA_OUTLINE void interleave_words(const char* in, int64_t depth_step, Square& out) {
  constexpr int kMembers = 4 / Size;
  for (auto& words : out.words) {
#ifdef TEGULA_AVX512
    U32::Native joined{};
#pragma GCC unroll 4
    for (int member = 0; member < kMembers; ++member, in += depth_step) {
      using Member = typename UnsignedOfSize<Size>::Type;
      joined |= (U32::Native)load(reinterpret_cast<const Member*>(in)).v << (8 * Size * member);
      prefetch(lane_address<char>(in, kLineBytes / Size, depth_step));
    }
    write(words, joined);
#else
    for (int64_t member = 0; member < kMembers; ++member, in += depth_step) {
      for (int64_t line = 0; line < kAmxRows; ++line)
        __builtin_memcpy(reinterpret_cast<char*>(words + line) + member * Size, in + line * Size,
                         Size);
    }
#endif
  }
}

// Copies `rows` rows of `bytes` each, at most a line.
TEGULA_OUTLINE void copy_short_rows(void* to, int64_t to_pitch, const void* from,
                                    int64_t from_pitch, int64_t rows, int64_t bytes) {
  for (int64_t i = 0; i < rows; ++i) {
    char* const out = static_cast<char*>(to) + i * to_pitch;
    const char* const in = static_cast<const char*>(from) + i * from_pitch;
#ifdef TEGULA_AVX512
    const __mmask64 mask = _bzhi_u64(~uint64_t{0}, bytes);
    _mm512_mask_storeu_epi8(out, mask, _mm512_maskz_loadu_epi8(mask, in));
#else
    __builtin_memcpy(out, in, bytes);
#endif
  }
}

// The square that starts at `line` and at `k` along the depth.
template <int Size>
TEGULA_OUTLINE void pack_amx_square(const Lines& lines, int64_t line, int64_t k, bool is_right,
                                    Square& out) {
  constexpr int kDepth = kLineBytes / Size;
  const int64_t count = min(lines.count - line, kAmxRows), depth = min(lines.depth - k, kDepth);
  const bool is_whole = count == kAmxRows && depth == kDepth;
  const char* const in = lines.at(line, k);
  if (lines.depth_step == Size) {
    if (is_whole && is_right) return transpose_words(in, lines.line_step, out);
    if (!is_whole) out = {};
    copy_short_rows(&out, kLineBytes, in, lines.line_step, count, depth * Size);
    if (is_right) transpose_words(&out, kLineBytes, out);
    return;
  }
  if (is_whole && lines.line_step == Size) {
    interleave_words<Size>(in, lines.depth_step, out);
  } else {
    char padded[kDepth][kAmxRows * Size] = {};
    if (lines.line_step == Size) {
      copy_short_rows(padded, sizeof padded[0], in, lines.depth_step, depth, count * Size);
    } else {
      for (int64_t i = 0; i < depth; ++i) {
        for (int64_t j = 0; j < count; ++j)
          __builtin_memcpy(padded[i] + j * Size, in + i * lines.depth_step + j * lines.line_step,
                           Size);
      }
    }
    interleave_words<Size>(padded[0], sizeof padded[0], out);
  }
  if (!is_right) transpose_words(&out, kLineBytes, out);
}

// `count` lines from `first` on: for each 16 of them, their squares along the whole depth.
template <int Size>
TEGULA_OUTLINE void pack_amx_lines(const Lines& lines, int64_t first, int64_t count, bool is_right,
                                   Square* out) {
  const int64_t steps = ceil_div(lines.depth * Size, kLineBytes),
                groups = ceil_div(count, kAmxRows);
  // In the order of their addresses.
  const bool by_lines = lines.depth_step == Size;
  for (int64_t outer = 0; outer < (by_lines ? groups : steps); ++outer) {
    for (int64_t inner = 0; inner < (by_lines ? steps : groups); ++inner) {
      const int64_t group = by_lines ? outer : inner, step = by_lines ? inner : outer;
      pack_amx_square<Size>(lines, first + group * kAmxRows, step * (kLineBytes / Size), is_right,
                            out[group * steps + step]);
    }
  }
}

}  // namespace tegula::simd::detail
