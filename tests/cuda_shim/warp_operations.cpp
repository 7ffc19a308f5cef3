// The instructions that a whole warp executes together, with the layouts of the PTX manual's
// "Matrix Fragments for mma.m16n8k16", "for mma.m16n8k32" and "ldmatrix".
#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "simt.h"

namespace {

using tegula::simt::ptx::Factor;

constexpr int kWarpSize = 32;

std::atomic<bool> mma_is_broken = false;

void take_least(void* const* lanes) {
  uint32_t least = UINT32_MAX;
  for (int lane = 0; lane < kWarpSize; ++lane)
    least = std::min(least, *static_cast<uint32_t*>(lanes[lane]));
  for (int lane = 0; lane < kWarpSize; ++lane) *static_cast<uint32_t*>(lanes[lane]) = least;
}

struct MatrixLoad {
  uint32_t* out;
  const void* row;
};

template <bool Transposed>
void load_matrices(void* const* lanes) {
  uint16_t rows[kWarpSize][8];
  for (int lane = 0; lane < kWarpSize; ++lane)
    std::memcpy(rows[lane], static_cast<MatrixLoad*>(lanes[lane])->row, sizeof rows[lane]);
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](int row, int column) -> uint32_t {
        return Transposed ? rows[8 * matrix + column][row] : rows[8 * matrix + row][column];
      };
      static_cast<MatrixLoad*>(lanes[lane])->out[matrix] =
          element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

struct Mma {
  void* c;
  const uint32_t* a;
  const uint32_t* b;
};

const std::vector<float> kHalves = [] {
  std::vector<float> values;
  for (int bits = 0; bits < 1 << 16; ++bits)
    values.push_back(tegula::simt::ptx::half_to_float(bits));
  return values;
}();

/// Element `i` of a fragment. A double holds each, and their products, exactly.
template <Factor Type>
double element_of(const uint32_t* words, int i) {
  if (Type == Factor::S8) return static_cast<int8_t>(words[i / 4] >> i % 4 * 8);
  if (Type == Factor::U8) return static_cast<uint8_t>(words[i / 4] >> i % 4 * 8);
  const auto bits = static_cast<uint16_t>(words[i / 2] >> i % 2 * 16);
  return Type == Factor::F16 ? kHalves[bits] : std::bit_cast<float>(uint32_t{bits} << 16);
}

/// The manual leaves the rounding of a float sum open. Here it is rounded once.
template <Factor A, Factor B>
void multiply(void* const* lanes) {
  constexpr bool kIsFloat = A == Factor::F16 || A == Factor::BF16;
  constexpr int kPerWord = kIsFloat ? 2 : 4, kDepth = 8 * kPerWord;
  double a[16][kDepth], b[kDepth][8];
  for (int lane = 0; lane < kWarpSize; ++lane) {
    const Mma& own = *static_cast<Mma*>(lanes[lane]);
    const int group = lane / 4, start = lane % 4 * kPerWord;
    for (int i = 0; i < 4 * kPerWord; ++i) {
      a[group + i / kPerWord % 2 * 8][start + i % kPerWord + i / (2 * kPerWord) * kDepth / 2] =
          element_of<A>(own.a, i);
    }
    for (int i = 0; i < 2 * kPerWord; ++i)
      b[start + i % kPerWord + i / kPerWord * kDepth / 2][group] = element_of<B>(own.b, i);
  }
  const int mistake = mma_is_broken ? 1 : 0;
  for (int row = 0; row < 16; ++row) {
    double sums[8] = {};
    for (int k = 0; k < kDepth; ++k) {
#pragma GCC unroll 8
      for (int column = 0; column < 8; ++column) sums[column] += a[row][k] * b[k][column];
    }
    for (int column = 0; column < 8; ++column) {
      using Sum = std::conditional_t<kIsFloat, float, uint32_t>;
      void* const c = static_cast<Mma*>(lanes[row % 8 * 4 + column / 2])->c;
      Sum& sum = static_cast<Sum*>(c)[row / 8 * 2 + (column + mistake) % 2];
      sum = kIsFloat ? Sum(sum + sums[column]) : Sum(sum + static_cast<int64_t>(sums[column]));
    }
  }
}

TegulaWarpOperation multiplier(Factor a, Factor b) {
  using enum Factor;
  if (a == F16) return multiply<F16, F16>;
  if (a == BF16) return multiply<BF16, BF16>;
  if (a == S8) return b == S8 ? multiply<S8, S8> : multiply<S8, U8>;
  return b == S8 ? multiply<U8, S8> : multiply<U8, U8>;
}

}  // namespace

uint32_t tegula_simt_least_in_warp(uint32_t value) {
  tegula_simt_meet_warp(take_least, &value);
  return value;
}

void tegula_simt_load_matrices(uint32_t* out, const void* row, bool transposed) {
  tegula_simt_require_shared(row, 16);
  MatrixLoad operands{out, row};
  tegula_simt_meet_warp(transposed ? load_matrices<true> : load_matrices<false>, &operands);
}

void tegula_simt_mma(int a_factor, int b_factor, void* c, const uint32_t* a, const uint32_t* b) {
  Mma operands{c, a, b};
  tegula_simt_meet_warp(multiplier(Factor{a_factor}, Factor{b_factor}), &operands);
}

void tegula_simt_break_mma(bool is_broken) { mma_is_broken = is_broken; }
