// Matrix products on AMX.
//
// The unit reads its left operand as plain rows, and only its right one packed. So where a has few
// rows and b is a layer's weights, this computes the transpose, b^T a^T: the weights are read where
// they lie, and only a is packed.
//
// Each float result takes its products in order of depth, 32 to an instruction. So its bits depend
// neither on sizes or steps, nor on how the depth is cut into calls at multiples of 32.
#pragma once

#include "amx_pack.h"

namespace tegula::simd {

namespace detail {

// One or two squares for each step along the depth.
struct AmxStrip {
  const char* data;
  int64_t lines;
  // In bytes: between rows, between steps, and to the second 16 lines.
  int64_t pitch, step, second;
};

// Where a square of sums lies while the unit loads and stores it.
struct AmxSums {
  void* data;
  int64_t pitch;
};

// Registers 0 to 3 hold the sums, 4 and 5 the left squares, and 6 and 7 the right ones.
template <class L, class R, class Unit>
TEGULA_OUTLINE void multiply_strips(Unit& amx, AmxStrip left, AmxStrip right, int64_t steps,
                                    const AmxSums* sums, bool accumulates) {
  const bool is_tall = left.lines > kAmxRows, is_wide = right.lines > kAmxRows;
  if (accumulates) {
    amx.template load<0>(sums[0].data, sums[0].pitch);
    if (is_wide) amx.template load<1>(sums[1].data, sums[1].pitch);
    if (is_tall) amx.template load<2>(sums[2].data, sums[2].pitch);
    if (is_tall && is_wide) amx.template load<3>(sums[3].data, sums[3].pitch);
  } else {
    amx.template zero<0>(), amx.template zero<1>(), amx.template zero<2>(), amx.template zero<3>();
  }
  for (; steps > 0; --steps, left.data += left.step, right.data += right.step) {
    amx.template load<4>(left.data, left.pitch);
    amx.template load<6, false>(right.data, right.pitch);
    amx.template multiply_add<L, R, 0, 4, 6>();
    if (is_wide) {
      amx.template load<7, false>(right.data + right.second, right.pitch);
      amx.template multiply_add<L, R, 1, 4, 7>();
    }
    if (!is_tall) continue;
    amx.template load<5>(left.data + left.second, left.pitch);
    amx.template multiply_add<L, R, 2, 5, 6>();
    if (is_wide) amx.template multiply_add<L, R, 3, 5, 7>();
  }
  amx.template store<0>(sums[0].data, sums[0].pitch);
  if (is_wide) amx.template store<1>(sums[1].data, sums[1].pitch);
  if (is_tall) amx.template store<2>(sums[2].data, sums[2].pitch);
  if (is_tall && is_wide) amx.template store<3>(sums[3].data, sums[3].pitch);
}

// A product as the unit sees it.
template <class L, class R, class Unit>
struct AmxProduct {
  static constexpr int kSize = sizeof(L);
  // Lines a multiple of this apart compete for a few sets of the L1 cache.
  static constexpr int64_t kConflictingBytes = 2048;
  // A strip of that kind is copied if it fits in that cache and serves this many lines.
  static constexpr int64_t kMostCopiedBytes = 32 << 10, kLeastLinesForCopy = 256;

  Unit& amx;
  Lines left, right;
  // The left operand, if it lies in runs.
  Matrix<L> runs;
  char* c;
  int64_t c_pitch;
  // The left lines are the columns of c.
  bool is_transposed;
  bool accumulates;
  char* scratch;

  int64_t steps() const { return ceil_div(left.depth * kSize, kLineBytes); }

  AmxStrip packed_strip(const Square* squares, int64_t lines) const {
    constexpr int64_t kBytes = sizeof(Square);
    return {reinterpret_cast<const char*>(squares), lines, kLineBytes, kBytes, steps() * kBytes};
  }

  AmxStrip left_strip(int64_t first, int64_t right_lines) const {
    const int64_t lines = min(left.count - first, kAmxBlock), bytes = left.depth * kSize;
    if (runs.find_runs) {
      const int64_t pitch = pitch_bytes(bytes);
      for (int64_t i = 0; i < lines; ++i) {
        __builtin_memset(scratch + i * pitch + bytes / kLineBytes * kLineBytes, 0, kLineBytes);
        copy_runs(runs, first + i, left.depth, reinterpret_cast<L*>(scratch + i * pitch));
      }
      // What the rows past the last hold reaches only sums that are dropped.
      return {scratch, lines, pitch, kLineBytes, kAmxRows * pitch};
    }
    const bool is_worth_copying = left.line_step % kConflictingBytes == 0 &&
                                  bytes * kAmxBlock <= kMostCopiedBytes &&
                                  right_lines >= kLeastLinesForCopy;
    if (left.depth_step == kSize && bytes % kLineBytes == 0 && lines % kAmxRows == 0 &&
        !is_worth_copying)
      return {left.at(first, 0), lines, left.line_step, kLineBytes, kAmxRows * left.line_step};
    auto* const squares = reinterpret_cast<Square*>(scratch);
    pack_amx_lines<kSize>(left, first, lines, false, squares);
    return packed_strip(squares, lines);
  }

  // Sums that are transposed or ragged pass through a copy.
  void multiply_block(const AmxStrip& a, int64_t i, const AmxStrip& b, int64_t j) const {
    Square copies[4];
    AmxSums sums[4] = {};
    struct {
      char* corner;
      int64_t rows, bytes;
    } copied[4] = {};
    for (int64_t part = 0; part < 4; ++part) {
      const int64_t down = part / 2 * kAmxRows, across = part % 2 * kAmxRows;
      const int64_t height = min(a.lines - down, kAmxRows), width = min(b.lines - across, kAmxRows);
      if (height <= 0 || width <= 0) continue;
      auto& [corner, rows, bytes] = copied[part];
      corner = c + (is_transposed ? (j + across) * c_pitch + (i + down) * 4
                                  : (i + down) * c_pitch + (j + across) * 4);
      sums[part] = {corner, c_pitch};
      if (!is_transposed && height == kAmxRows && width == kAmxRows) continue;
      sums[part] = {copies + part, kLineBytes};
      rows = is_transposed ? width : height, bytes = 4 * (is_transposed ? height : width);
      if (!accumulates) continue;
      copy_short_rows(copies + part, kLineBytes, corner, c_pitch, rows, bytes);
      if (is_transposed) transpose_words(copies + part, kLineBytes, copies[part]);
    }
    multiply_strips<L, R>(amx, a, b, steps(), sums, accumulates);
    for (int64_t part = 0; part < 4; ++part) {
      const auto& [corner, rows, bytes] = copied[part];
      if (rows == 0) continue;
      if (is_transposed) transpose_words(copies + part, kLineBytes, copies[part]);
      copy_short_rows(corner, c_pitch, copies + part, kLineBytes, rows, bytes);
    }
  }
};

// As much of the right operand as stays in the L2 cache is packed, and all of the left goes by.
template <class L, class R, class Unit>
TEGULA_OUTLINE void multiply_lines(const AmxProduct<L, R, Unit>& p) {
  const int64_t strip_bytes = pitch_bytes<int64_t>(p.left.depth * sizeof(L)) * kAmxBlock;
  const int64_t most = max(kAmxPackedBytes / (p.steps() * kLineBytes * kAmxBlock), 1) * kAmxBlock;
  auto* const packed = reinterpret_cast<Square*>(p.scratch + strip_bytes);
  for (int64_t first = 0; first < p.right.count; first += most) {
    const int64_t count = min(p.right.count - first, most);
    pack_amx_lines<sizeof(R)>(p.right, first, count, true, packed);
    for (int64_t i = 0; i < p.left.count; i += kAmxBlock) {
      const AmxStrip left = p.left_strip(i, count);
      for (int64_t j = 0; j < count; j += kAmxBlock) {
        const AmxStrip right =
            p.packed_strip(packed + j / kAmxRows * p.steps(), min(count - j, kAmxBlock));
        p.multiply_block(left, i, right, first + j);
      }
    }
  }
}

}  // namespace detail

// `amx` is an Amx or an AmxModel, and the operands are of one or two bytes. `scratch` is aligned to
// a line, and holds `amx_scratch_bytes`.
template <class A, class Unit, class B, class C>
TEGULA_INLINE void multiply_on(Unit& amx, const Product<A, B, C>& p, char* scratch) {
  using namespace detail;
  if (finish_if_empty(p)) return;
  constexpr int64_t kSize = sizeof(A), kDepth = kLineBytes / kSize;
  const Lines rows{reinterpret_cast<const char*>(p.a.data),
                   p.rows,
                   p.depth,
                   p.a.column_step * kSize,
                   p.a.row_step * kSize,
                   0,
                   0};
  const Lines columns{reinterpret_cast<const char*>(p.b.data),
                      p.columns,
                      p.depth,
                      p.b.row_step * kSize,
                      p.b.column_step * kSize,
                      p.b.block_width,
                      p.b.block_step * kSize};
  char* const c = reinterpret_cast<char*>(p.c);
  const int64_t c_pitch = p.c_row_step * int64_t{sizeof(C)};
  // Either way, most of what is not multiplying is transposing: b, or else a and the sums.
  const int64_t tall = ceil_div(p.rows, kAmxRows), wide = ceil_div(p.columns, kAmxRows);
  const int64_t steps = ceil_div(p.depth, kDepth);
  if (p.b.row_step == 1 && p.b.block_width == 0 && !p.a.find_runs &&
      tall * (steps + wide * (p.accumulates ? 2 : 1)) < wide * steps) {
    multiply_lines<B, A, Unit>({amx, columns, rows, {}, c, c_pitch, true, p.accumulates, scratch});
  } else {
    multiply_lines<A, B, Unit>(
        {amx, rows, columns, p.a, c, c_pitch, false, p.accumulates, scratch});
  }
}

}  // namespace tegula::simd
