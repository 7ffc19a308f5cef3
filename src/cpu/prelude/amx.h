// The instructions of Intel's Advanced Matrix Extensions.
//
// They are written as assembly, so that they need no compiler flag, and so that the optimiser is
// told which of them touch memory: g++'s intrinsics do not say so.
#pragma once

#include "inlining.h"
#include "narrow_floats.h"
#include "sizes.h"

namespace tegula::simd {

// What one register holds. All eight are configured at their full size.
struct alignas(kLineBytes) Square {
  uint32_t words[kAmxRows][kAmxRows];
};

#ifdef __x86_64__

// The unit is configured for as long as one of these lives. That belongs to the thread, and other
// libraries change it, so each call of a kernel makes its own. The process must have Linux's
// permission.
class Amx {
 public:
  TEGULA_INLINE Amx() {
    struct alignas(kLineBytes) Configuration {
      uint8_t palette = 1, start_row = 0, reserved[14] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    const Configuration configuration;
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }
  TEGULA_INLINE ~Amx() { asm volatile("tilerelease"); }
  Amx(const Amx&) = delete;
  Amx& operator=(const Amx&) = delete;

  template <int To>
  TEGULA_INLINE void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(To));
  }

  // What is not `Reused` is kept from pushing other data out of the L1 cache.
  template <int To, bool Reused = true>
  TEGULA_INLINE void load(const void* p, int64_t pitch) {
    if constexpr (Reused) {
      asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(p), "r"(pitch), "i"(To) : "memory");
    } else {
      asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(p), "r"(pitch), "i"(To) : "memory");
    }
  }

  template <int From>
  TEGULA_INLINE void store(void* p, int64_t pitch) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(p), "r"(pitch), "i"(From) : "memory");
  }

  // Sums[m][n] += the sum over k of the dot product of the words Left[m][k] and Right[k][n], whose
  // members are of types L and R.
  template <class L, class R, int Sums, int Left, int Right>
  TEGULA_INLINE void multiply_add() {
    // NOLINTNEXTLINE(bugprone-macro-parentheses): asm takes only a literal
#define TEGULA_TILE_PRODUCT(code) asm volatile(code : : "i"(Sums), "i"(Left), "i"(Right))
#define TEGULA_NAMED_TILE_PRODUCT(name) TEGULA_TILE_PRODUCT(name " %%tmm%c2, %%tmm%c1, %%tmm%c0")
    constexpr bool kLeftIsSigned = __is_same(L, int8_t), kRightIsSigned = __is_same(R, int8_t);
    if constexpr (__is_same(L, BFloat)) {
      TEGULA_NAMED_TILE_PRODUCT("tdpbf16ps");
    } else if constexpr (__is_same(L, Half)) {
      // tdpfp16ps, which assemblers know only from binutils 2.40 on.
      TEGULA_TILE_PRODUCT(".byte 0xc4, 0xe2, 0x7b - 8 * %c2, 0x5c, 0xc0 + 8 * %c0 + %c1");
    } else if constexpr (kLeftIsSigned && kRightIsSigned) {
      TEGULA_NAMED_TILE_PRODUCT("tdpbssd");
    } else if constexpr (kLeftIsSigned) {
      TEGULA_NAMED_TILE_PRODUCT("tdpbsud");
    } else if constexpr (kRightIsSigned) {
      TEGULA_NAMED_TILE_PRODUCT("tdpbusd");
    } else {
      TEGULA_NAMED_TILE_PRODUCT("tdpbuud");
    }
#undef TEGULA_NAMED_TILE_PRODUCT
#undef TEGULA_TILE_PRODUCT
  }
};

#endif

}  // namespace tegula::simd
