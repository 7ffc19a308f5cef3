// What the processor can do at most: multiply-adds on registers alone, and a plain read of memory.
#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace {

#if defined(__AVX512F__)
constexpr int kBytes = 64;
#elif defined(__AVX2__)
constexpr int kBytes = 32;
#else
constexpr int kBytes = 16;
#endif
using Floats = float __attribute__((vector_size(kBytes)));
using Words = int32_t __attribute__((vector_size(kBytes)));

constexpr int kTurns = 1 << 16, kChains = kBytes == 64 ? 24 : 12;

/// Has the compiler work `x` out, and then forget what it is.
template <class Vector>
void hide(Vector& x) {
#ifdef __x86_64__
  asm volatile("" : "+v"(x));
#else
  asm volatile("" : "+w"(x));
#endif
}

/// Runs `step` in independent chains on each thread. Gives the multiply-adds of all.
template <class Vector, class Step>
int64_t repeat(int64_t products_per_step, Step step) {
  int64_t products = 0;
#pragma omp parallel reduction(+ : products)
  {
    Vector a{}, totals[kChains] = {};
    hide(a);
    for (int turn = 0; turn < kTurns; ++turn) {
#pragma GCC unroll 24
      for (Vector& total : totals) hide(total = step(a, total));
    }
    products += products_per_step * kTurns * kChains;
  }
  return products;
}

#ifdef __AMX_TILE__
/// The process has the unit already, since Tegula asked for it.
template <bool IsFloat>
int64_t repeat_on_amx() {
  int64_t products = 0;
#pragma omp parallel reduction(+ : products)
  {
    alignas(64) uint8_t configuration[64] = {1};
    for (int tile = 0; tile < 8; ++tile) configuration[16 + 2 * tile] = 64, configuration[48 + tile] = 16;
    asm volatile("ldtilecfg %0" : : "m"(configuration));
    for (int turn = 0; turn < kTurns; ++turn) {
      if constexpr (IsFloat) {
        _tile_dpbf16ps(0, 4, 6); _tile_dpbf16ps(1, 4, 7); _tile_dpbf16ps(2, 5, 6); _tile_dpbf16ps(3, 5, 7);
      } else {
        _tile_dpbssd(0, 4, 6); _tile_dpbssd(1, 4, 7); _tile_dpbssd(2, 5, 6); _tile_dpbssd(3, 5, 7);
      }
    }
    _tile_release();
    products += int64_t{4} * kTurns * 16 * 16 * (IsFloat ? 32 : 64);
  }
  return products;
}
#endif

}  // namespace

extern "C" int64_t multiply_float32() {
  return repeat<Floats>(kBytes / 4, [](Floats a, Floats total) { return total * a + a; });
}

extern "C" int64_t multiply_bfloat16() {
#if defined(__AMX_BF16__)
  return repeat_on_amx<true>();
#elif defined(__AVX512BF16__)
  return repeat<Floats>(32, [](Floats a, Floats total) { return _mm512_dpbf16_ps(total, (__m512bh)a, (__m512bh)a); });
#else
  return multiply_float32();
#endif
}

extern "C" int64_t multiply_int8() {
#if defined(__AMX_INT8__)
  return repeat_on_amx<false>();
#elif defined(__AVX512VNNI__)
  return repeat<Words>(64, [](Words a, Words total) { return (Words)_mm512_dpbusd_epi32((__m512i)total, (__m512i)a, (__m512i)a); });
#else
  // A product of 16-bit pairs and an addition do as much as two multiply-adds of floats.
  return multiply_float32();
#endif
}

/// Gives the bits that are set anywhere.
extern "C" int32_t read_memory(const char* data, int64_t bytes) {
  constexpr int64_t kStreams = 4;
  const int64_t length = bytes / kStreams / kBytes * kBytes;
  int32_t found = 0;
#pragma omp parallel reduction(| : found)
  {
    Words seen{};
#pragma omp for nowait
    for (int64_t at = 0; at < length; at += kBytes) {
#pragma GCC unroll 4
      for (int64_t stream = 0; stream < kStreams; ++stream) {
        Words words;
        memcpy(&words, data + stream * length + at, kBytes);
        seen |= words;
      }
    }
    for (int lane = 0; lane < kBytes / 4; ++lane) found |= seen[lane];
  }
  return found;
}
