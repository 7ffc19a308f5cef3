// Runs a CUDA kernel's source on the host, for tests. Included before the prelude, this stands in
// for src/cuda/prelude/ptx.h, which says what each wrapper means. simt.cpp runs the threads.
//
// Every kernel under test pays for what is included here, so the C++ library is not.
#pragma once

#include <stdint.h>

#define TEGULA_HOST_SHIM

#pragma GCC visibility push(default)
extern "C" {

/// Runs `kernel(words)` once for each thread of each block. Returns null, or the text of the first
/// error, which lasts until the calling thread's next launch.
const char* tegula_simt_launch(void (*kernel)(const void*), const void* words, int64_t blocks,
                               int threads, int64_t dynamic_shared_bytes = 0);

// For the wrappers below, within a launch.
int tegula_simt_thread_index();
int64_t tegula_simt_block_index();
int64_t tegula_simt_block_count();
void tegula_simt_barrier(int line);
uint32_t tegula_simt_shuffle_xor(uint32_t value, int distance);
char* tegula_simt_shared(const void* declaration, int64_t bytes);
char* tegula_simt_dynamic_shared(int64_t bytes);
void tegula_simt_require_shared(const void* address, int bytes);
void tegula_simt_copy_async(void* to, const void* from, int bytes);
void tegula_simt_commit_copies();
void tegula_simt_wait_for_copies(int pending);
/// Runs once the whole warp has arrived, on the operands of each lane.
using TegulaWarpOperation = void (*)(void* const* lanes);
void tegula_simt_meet_warp(TegulaWarpOperation operation, void* operands);
// In warp_operations.cpp.
uint32_t tegula_simt_least_in_warp(uint32_t value);
void tegula_simt_load_matrices(uint32_t* out, const void* row, bool transposed);
void tegula_simt_mma(int a_factor, int b_factor, void* c, const uint32_t* a, const uint32_t* b);
/// Makes every mma wrong, as if the fragment layout were mistaken.
void tegula_simt_break_mma(bool is_broken);
/// Ends the launch, and so does not return.
void tegula_simt_misaligned(const void* address, int bytes);
}
#pragma GCC visibility pop

#define TEGULA_DEVICE inline
#define TEGULA_DEVICE_OUTLINE [[gnu::noinline]] inline
#define TEGULA_UNROLL_TWICE
#define TEGULA_ROLLED
#define TEGULA_UNROLL
#define TEGULA_UNROLL_BY(count)
// For the kernels in tests/exports.
#define TEGULA_MAY_ALIAS [[gnu::may_alias]]
#define TEGULA_MATH(name) __builtin_##name

#define TEGULA_SHARED(name, bytes) \
  static char name##_declaration;  \
  char* const name = tegula_simt_shared(&name##_declaration, bytes)

#define TEGULA_DYNAMIC_SHARED(name, bytes) char* const name = tegula_simt_dynamic_shared(bytes)

/// Exports `void <name>(const void* words)` and `const int <name>_threads`.
#define TEGULA_KERNEL(threads, words, ...) \
  TEGULA_EXPAND_KERNEL(TEGULA_KERNEL_NAME, threads, words, ##__VA_ARGS__)
#define TEGULA_EXPAND_KERNEL(name, threads, words, ...) \
  TEGULA_NAMED_KERNEL(name, threads, words, ##__VA_ARGS__)
#define TEGULA_NAMED_KERNEL(name, threads, words, ...)                                  \
  static void name##_body(const Words<words>& arguments, ##__VA_ARGS__);                \
  extern "C" __attribute__((visibility("default"))) const int name##_threads = threads; \
  extern "C" __attribute__((visibility("default"))) void name(const void* address) {    \
    call_kernel(name##_body, static_cast<const int64_t*>(address));                     \
  }                                                                                     \
  static void name##_body([[maybe_unused]] const Words<words>& arguments, ##__VA_ARGS__)

namespace tegula::simt {

template <class First, class... Rest>
void call_kernel(void (*body)(const First&, Rest...), const int64_t* words) {
  const First& first = *reinterpret_cast<const First*>(words);
  words += sizeof first / sizeof *words;
  // Braces take their arguments in order.
  struct Call {
    Call(decltype(body) function, const First& head, Rest... rest) { function(head, rest...); }
  };
  Call{body, first, __builtin_bit_cast(Rest, *words++)...};
}

inline int thread_index() { return tegula_simt_thread_index(); }
inline int64_t block_index() { return tegula_simt_block_index(); }
inline int64_t block_count() { return tegula_simt_block_count(); }

/// The line tells one barrier from another.
inline void sync_block(int line = __builtin_LINE()) { tegula_simt_barrier(line); }

inline bool is_first_fault(int64_t address) { return *reinterpret_cast<int32_t*>(address) == 0; }

inline void report_fault(int64_t address, int64_t status) {
  __atomic_store_n(reinterpret_cast<int32_t*>(address), int32_t(status), __ATOMIC_SEQ_CST);
}

namespace ptx {

inline void require_alignment(const void* address, int bytes) {
  if (reinterpret_cast<uintptr_t>(address) % bytes != 0) tegula_simt_misaligned(address, bytes);
}

template <class Pointer>
inline Pointer in_global(int64_t address) {
  return reinterpret_cast<Pointer>(address);
}

template <class Word, int N>
inline void load_words(const void* address, Word (&out)[N]) {
  __builtin_memcpy(out, address, sizeof out);
}
template <class Word, int N>
inline void store_words(void* address, const Word (&in)[N]) {
  __builtin_memcpy(address, in, sizeof in);
}

inline uint32_t shuffle_xor(uint32_t value, int distance) {
  return tegula_simt_shuffle_xor(value, distance);
}

inline uint32_t least_in_warp(uint32_t value) { return tegula_simt_least_in_warp(value); }

inline bool any_in_warp(bool holds) { return least_in_warp(!holds) == 0; }

inline float larger(float a, float b) {
  if (a != a || b != b) return __builtin_nanf("");
  return a > b || (a == b && __builtin_signbit(b)) ? a : b;
}

inline float approximate_exp2(float x) { return __builtin_exp2f(x); }
inline float approximate_sqrt(float x) { return __builtin_sqrtf(x); }
inline float approximate_rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
inline float approximate_quotient(float a, float b) { return a / b; }

inline int count_ones(uint64_t bits) { return __builtin_popcountll(bits); }

inline float half_to_float(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = fraction == 0 ? __builtin_inff() : __builtin_nanf("");
  if (exponent == 0) {
    size = float(fraction) * 0x1p-24f;
  } else if (exponent < 31) {
    size = float(1024 + fraction) * float(1 << exponent) * 0x1p-25f;
  }
  return bits >> 15 ? -size : size;
}

inline uint16_t float_to_half(float x) {
  if (x != x) return 0x7fff;
  const int sign = __builtin_signbit(x) ? 0x8000 : 0;
  const float size = __builtin_fabsf(x);
  if (size >= 0x1p16f) return uint16_t(sign | 0x7c00);
  // A count of last places that rounds up to 2048 carries into the exponent, as it should.
  const int exponent = size < 0x1p-14f ? -14 : __builtin_ilogbf(size);
  const int places = int(__builtin_rintf(size * 0x1p24f / float(1 << (exponent + 14))));
  return uint16_t(sign | (((exponent + 14) << 10) + places));
}

inline uint32_t float_to_high_bfloat(float x) {
  if (x != x) return 0x7fff0000;
  uint32_t bits;
  __builtin_memcpy(&bits, &x, sizeof(bits));
  return (bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000;
}

template <bool IsBFloat>
inline uint32_t narrow_pair(float low, float high) {
  if (IsBFloat) return float_to_high_bfloat(low) >> 16 | float_to_high_bfloat(high);
  return float_to_half(low) | uint32_t{float_to_half(high)} << 16;
}

template <bool IsE4M3>
inline int32_t float_to_fp8(float x) {
  constexpr int kFraction = IsE4M3 ? 3 : 2, kLeast = IsE4M3 ? -6 : -14;
  if (x != x) return 0x7f;
  const float size = __builtin_fminf(__builtin_fabsf(x), IsE4M3 ? 448 : 57344);
  const int exponent = size < __builtin_ldexpf(1, kLeast) ? kLeast : __builtin_ilogbf(size);
  const int places = int(__builtin_rintf(__builtin_ldexpf(size, kFraction - exponent)));
  return (__builtin_signbit(x) ? 0x80 : 0) | (((exponent - kLeast) << kFraction) + places);
}

inline uint16_t e4m3_to_half(int32_t code) {
  const int exponent = code >> 3 & 15, fraction = code & 7;
  if ((code & 0x7f) == 0x7f) return 0x7fff;
  const float size = exponent == 0 ? float(fraction) * 0x1p-9f
                                   : __builtin_ldexpf(float(8 + fraction), exponent - 10);
  return float_to_half((code & 0x80) != 0 ? -size : size);
}

template <class Integer, class Float>
inline void truncate(Float x, Integer& result) {
  constexpr auto kTopBit = Integer(uint64_t{1} << (8 * sizeof(Integer) - 1));
  constexpr Integer kLowest = kTopBit < 0 ? kTopBit : 0, kHighest = ~kLowest;
  if (x != x) {
    result = sizeof(Integer) == 4 && sizeof(Float) == 4 ? 0 : kTopBit;
  } else {
    result = x <= Float(kLowest) ? kLowest : x >= Float(kHighest) ? kHighest : Integer(x);
  }
}

inline int32_t round_to_int(float x) {
  int32_t result;
  truncate(__builtin_rintf(x), result);
  return result;
}

// A grid runs on one host thread, so plain updates are atomic.

inline float flushed(float x) {
  return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x;
}

inline void atomic_add(float* address, float value) {
  require_alignment(address, sizeof(float));
  *address = flushed(flushed(*address) + flushed(value));
}
template <class T>
inline void atomic_add(T* address, T value) {
  require_alignment(address, sizeof(T));
  *address += value;
}
template <class T>
inline void atomic_max(T* address, T value) {
  require_alignment(address, sizeof(T));
  if (value > *address) *address = value;
}
template <class T>
inline void atomic_min(T* address, T value) {
  require_alignment(address, sizeof(T));
  if (value < *address) *address = value;
}
template <class T>
inline T compare_and_swap(T* address, T expected, T value) {
  require_alignment(address, sizeof(T));
  __atomic_compare_exchange_n(address, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  return expected;
}

template <class T>
inline T* opaque(T* address) {
  return address;
}

inline void copy_async(void* to, const void* from, int bytes) {
  tegula_simt_copy_async(to, from, bytes);
}
inline void commit_copies() { tegula_simt_commit_copies(); }
template <int Pending>
inline void wait_for_copies() {
  tegula_simt_wait_for_copies(Pending);
}

template <bool Transposed>
inline void load_matrices(uint32_t (&out)[4], const void* row) {
  tegula_simt_load_matrices(out, row, Transposed);
}

enum class Factor { F16, BF16, S8, U8 };

template <Factor A, Factor B, class V>
inline void mma(V (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
  tegula_simt_mma(int(A), int(B), c, a, b);
}

}  // namespace ptx
}  // namespace tegula::simt
