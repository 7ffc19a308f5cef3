// AMX in plain C++, as Intel's manual defines it, so that its routines can be tested anywhere.
#pragma once

#include "amx.h"

namespace tegula::simd {

class AmxModel {
 public:
  template <int To>
  void zero() {
    registers_[To] = {};
  }

  template <int To, bool Reused = true>
  void load(const void* p, int64_t pitch) {
    for (int row = 0; row < kAmxRows; ++row)
      __builtin_memcpy(registers_[To].words[row], static_cast<const char*>(p) + row * pitch,
                       kLineBytes);
  }

  template <int From>
  void store(void* p, int64_t pitch) {
    for (int row = 0; row < kAmxRows; ++row)
      __builtin_memcpy(static_cast<char*>(p) + row * pitch, registers_[From].words[row],
                       kLineBytes);
  }

  template <class L, class R, int Sums, int Left, int Right>
  void multiply_add() {
    static_assert(Sums != Left && Sums != Right && Left != Right);
    if constexpr (__is_same(L, BFloat) || __is_same(L, Half)) {
      add_floats(__is_same(L, Half), registers_[Sums], registers_[Left], registers_[Right]);
    } else {
      add_integers<L, R>(registers_[Sums], registers_[Left], registers_[Right]);
    }
  }

 private:
  static float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126f ? x * 0.0f : x; }

  // A subnormal bf16 counts as zero, but a subnormal f16 does not.
  static float value_of(bool is_half, uint32_t bits) {
    if (!is_half) return flushed(__builtin_bit_cast(float, bits << 16));
    const uint32_t fields = (bits & 0x7fff) << 13;
    const float size = (bits & 0x7c00) == 0x7c00 ? __builtin_bit_cast(float, fields | 0x7f800000)
                                                 : __builtin_bit_cast(float, fields) * 0x1p112f;
    return (bits & 0x8000) != 0 ? -size : size;
  }

  // The even members and the odd ones each have a sum of their own, by fused multiply-adds.
  [[gnu::noinline]] static void add_floats(bool is_half, Square& sums, const Square& left,
                                           const Square& right) {
    double a[kAmxRows][2 * kAmxRows], b[kAmxRows][2 * kAmxRows];
    for (int row = 0; row < kAmxRows; ++row) {
      for (int member = 0; member < 2 * kAmxRows; ++member) {
        a[row][member] = value_of(is_half, left.words[row][member / 2] >> member % 2 * 16);
        b[row][member] = value_of(is_half, right.words[row][member / 2] >> member % 2 * 16);
      }
    }
    for (int m = 0; m < kAmxRows; ++m) {
      float parts[2 * kAmxRows] = {};
      for (int k = 0; k < kAmxRows; ++k) {
        for (int n = 0; n < 2 * kAmxRows; ++n)
          parts[n] = flushed(static_cast<float>(a[m][2 * k + n % 2] * b[k][n] + parts[n]));
      }
      for (int64_t n = 0; n < kAmxRows; ++n) {
        const float before = flushed(__builtin_bit_cast(float, sums.words[m][n]));
        const float after = flushed(before + flushed(parts[2 * n] + parts[2 * n + 1]));
        sums.words[m][n] = __builtin_bit_cast(uint32_t, after);
      }
    }
  }

  template <class L, class R>
  [[gnu::noinline]] static void add_integers(Square& sums, const Square& left,
                                             const Square& right) {
    for (int m = 0; m < kAmxRows; ++m) {
      for (int k = 0; k < kAmxRows; ++k) {
        for (int shift = 0; shift < 32; shift += 8) {
          for (int n = 0; n < kAmxRows; ++n)
            sums.words[m][n] += L(left.words[m][k] >> shift) * R(right.words[k][n] >> shift);
        }
      }
    }
  }

  Square registers_[8];
};

}  // namespace tegula::simd
