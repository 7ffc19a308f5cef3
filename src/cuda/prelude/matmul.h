// Matrix products into fragments (see fragments.h).
//
// The bits of a sum depend only on the dtype and the operands: 8- and 16-bit factors go through the
// tensor cores 32 bytes of depth at a time, and wider ones through a chain of fmas, both in order.
// An operand is described by its lines, which are the rows of the left and the columns of the
// right.
#pragma once

#include "fragments.h"
#include "library_math.h"
#include "load_store.h"

namespace tegula::simt {

// An operand in memory, aligned to 16 bytes. One stride is 1, and the other a multiple of 16 bytes.
// There is room for `Lines`, a multiple of 16, and for a depth that is a multiple of 32 bytes.
template <class T, int Lines, int LineStride, int DepthStride, bool IsShared>
struct Staged {
  using Element = T;
  static constexpr bool kIsHeld = false;

  // Where the warps cover `Reach` lines, those past the end read others. Their sums are padding.
  template <int Reach>
  static TEGULA_DEVICE int within(int line) {
    return Reach > Lines && line >= Lines ? line % 16 : line;
  }

  TEGULA_DEVICE const T* at(int line, int k) const {
    return data + line * LineStride + k * DepthStride;
  }

  // Consecutive elements of one line.
  template <int Reach, int N>
  TEGULA_DEVICE void fetch_run(Register<T> (&out)[N], int line, int k) const {
    const T* const start = at(within<Reach>(line), k);
    if constexpr (DepthStride == 1) {
      load_pack(start, out);
    } else {
      TEGULA_UNROLL
      for (int i = 0; i < N; ++i) out[i] = load(start + i * DepthStride);
    }
  }

  // 16 lines by 32 bytes, as one left operand of ptx::mma, or as two right ones.
  template <int Reach, bool IsRight>
  TEGULA_DEVICE void fetch_block(uint32_t (&out)[4], int /*block*/, int line, int k,
                                 int lane) const {
    constexpr int kPerWord = 4 / sizeof(T);
    const auto quarter = [&](int q) {
      return at(within<Reach>(line) + (IsRight ? q / 2 : q % 2) * 8,
                k + (IsRight ? q % 2 : q / 2) * 4 * kPerWord);
    };
    if constexpr (IsShared && DepthStride == 1) {
      ptx::load_matrices<false>(out, quarter(lane / 8) + lane % 8 * LineStride);
    } else if constexpr (IsShared && sizeof(T) == 2) {
      ptx::load_matrices<true>(out, quarter(lane / 8) + lane % 8 * DepthStride);
    } else {
      TEGULA_UNROLL
      for (int q = 0; q < 4; ++q) {
        const T* const start =
            quarter(q) + lane / 4 * LineStride + lane % 4 * kPerWord * DepthStride;
        detail::Access<T, kPerWord> word{};
        TEGULA_UNROLL
        for (int i = 0; i < kPerWord; ++i) word.set(i, start[i * DepthStride]);
        out[q] = word.words[0];
      }
    }
  }

  const T* data;
};

// A left operand of 16-bit T in fragments, whose rows each lie within one warp. The slots hold T,
// or F32 that is rounded here, since one instruction can round and pack two.
template <class T, class Slots>
struct Held {
  using Element = T;
  static constexpr bool kIsHeld = true;

  static TEGULA_DEVICE uint32_t pair(F16 low, F16 high) { return low.bits | U32{high.bits} << 16; }
  static TEGULA_DEVICE uint32_t pair(BF16 low, BF16 high) { return low.bits >> 16 | high.bits; }
  static TEGULA_DEVICE uint32_t pair(F32 low, F32 high) {
    return ptx::narrow_pair<detail::kIsSame<T, BFloat>>(low, high);
  }

  template <int Reach, bool IsRight>
  TEGULA_DEVICE void fetch_block(uint32_t (&out)[4], int block, int /*line*/, int k,
                                 int /*lane*/) const {
    TEGULA_UNROLL
    for (int q = 0; q < 4; ++q) {
      const int row = 2 * block + q % 2, column = k / 4 + q / 2 * 2;
      out[q] = pair(slots[row][column], slots[row][column + 1]);
    }
  }

  const Slots& slots;
};

template <class T, class Slots>
TEGULA_DEVICE Held<T, Slots> held(const Slots& slots) {
  return {slots};
}

// The valid part of a product.
struct Extents {
  int rows, columns, depth;
};

namespace detail {

template <class T>
constexpr ptx::Factor kFactor = kIsSame<T, Half>     ? ptx::Factor::F16
                                : kIsSame<T, BFloat> ? ptx::Factor::BF16
                                : kIsSame<T, int8_t> ? ptx::Factor::S8
                                                     : ptx::Factor::U8;

// The bits of a word that lie within its first `bytes` bytes.
TEGULA_DEVICE uint32_t leading_bytes(int bytes) {
  return bytes >= 4 ? ~0u : bytes <= 0 ? 0u : (1u << 8 * bytes) - 1;
}

template <int R, int C, int Depth, bool IsWhole, class W, class A, class B, class Sums, class Put>
TEGULA_DEVICE void multiply_on_tensor_cores(const W& warps, const A& a, const B& b, int depth,
                                            const Sums& sums, const Put& put) {
  constexpr int kSize = sizeof(typename A::Element), kStep = 32 / kSize;
  // Registers cannot be indexed at run time. Otherwise a ragged tile is not worth the code.
  [[maybe_unused]] constexpr int kUnrolled =
      IsWhole || A::kIsHeld ? (Depth + kStep - 1) / kStep : 1;
  TEGULA_UNROLL_BY(kUnrolled)
  for (int k = 0; k < Depth; k += kStep) {
    if (k >= depth) continue;
    const bool is_cut = !IsWhole || k + kStep > Depth;
    const int bytes = (depth - k) * kSize - warps.lane % 4 * 4;
    const uint32_t valid[2] = {is_cut ? leading_bytes(bytes) : ~0u,
                               is_cut ? leading_bytes(bytes - 16) : ~0u};
    uint32_t left[R / 2][4];
    TEGULA_UNROLL
    for (int i = 0; i < R / 2; ++i) {
      a.template fetch_block<8 * R * W::kDown, false>(left[i], i, warps.block_row(i), k,
                                                      warps.lane);
      TEGULA_UNROLL
      for (int q = 0; q < 4; ++q) left[i][q] &= valid[q / 2];
    }
    TEGULA_UNROLL
    for (int j = 0; j < C / 4; ++j) {
      uint32_t both[4];
      b.template fetch_block<4 * C * W::kAcross, true>(both, j, warps.block_column(j), k,
                                                       warps.lane);
      TEGULA_UNROLL
      for (int n = 0; n < R; ++n) {
        const int half = n % 2, row = n - half, column = 4 * j + 2 * half;
        const uint32_t right[2] = {both[2 * half] & valid[0], both[2 * half + 1] & valid[1]};
        decltype(+sums[0][0]) c[4] = {sums[row][column], sums[row][column + 1],
                                      sums[row + 1][column], sums[row + 1][column + 1]};
        ptx::mma<kFactor<typename A::Element>, kFactor<typename B::Element>>(c, left[n / 2], right);
        TEGULA_UNROLL
        for (int q = 0; q < 4; ++q) put(row + q / 2, column + q % 2, c[q]);
      }
    }
  }
}

template <int R, int C, int Run, class W, class A, class B, class Sums, class Put>
TEGULA_DEVICE void multiply_run(const W& warps, const A& a, const B& b, int k, const Sums& sums,
                                const Put& put) {
  using V = typename A::Element;
  V left[R][Run];
  TEGULA_UNROLL
  for (int r = 0; r < R; ++r) a.template fetch_run<8 * R * W::kDown>(left[r], warps.row(r), k);
  TEGULA_UNROLL
  for (int c = 0; c < C; ++c) {
    V right[Run];
    b.template fetch_run<4 * C * W::kAcross>(right, warps.column(c), k);
    TEGULA_UNROLL
    for (int n = 0; n < Run * R; ++n)
      put(n % R, c, fma(left[n % R][n / R], right[n / R], sums[n % R][c]));
  }
}

}  // namespace detail

// Adds the product of `a` and `b` to the first R by C slots of `sums`. No element past the valid
// depth has any effect, whatever it holds. `IsWhole` promises that the depth is `Depth`, its limit.
// Sums outside the valid rows and columns keep their values if `KeepsRest`, and are garbage if not.
template <int R, int C, int Depth, bool IsWhole, bool KeepsRest, class W, class Sums, class A,
          class B>
TEGULA_DEVICE void multiply(const W& warps, Sums& sums, const A& a, const B& b, Extents valid) {
  const int depth = IsWhole ? Depth : valid.depth;
  const auto put = [&](int r, int c, auto sum) {
    const bool is_kept =
        KeepsRest && (warps.row(r) >= valid.rows || warps.column(c) >= valid.columns);
    sums[r][c] = is_kept ? sums[r][c] : sum;
  };
  if constexpr (sizeof(typename A::Element) <= 2) {
    detail::multiply_on_tensor_cores<R, C, Depth, IsWhole>(warps, a, b, depth, sums, put);
  } else {
    constexpr int kRun = 16 / sizeof(typename A::Element);
    const int in_runs = IsWhole ? Depth / kRun * kRun : 0;
    TEGULA_ROLLED
    for (int k = 0; k < in_runs; k += kRun)
      detail::multiply_run<R, C, kRun>(warps, a, b, k, sums, put);
    TEGULA_ROLLED
    for (int k = in_runs; k < depth; ++k) detail::multiply_run<R, C, 1>(warps, a, b, k, sums, put);
  }
}

}  // namespace tegula::simt
