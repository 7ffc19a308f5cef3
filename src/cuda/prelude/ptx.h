// Everything that only a GPU compiler understands. tests/cuda_shim/simt.h mirrors it for the host.
#pragma once

// As in Linux's <stdint.h>, so that overloads resolve as they do on the host.
using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;
static_assert(sizeof(int64_t) == 8);

#define TEGULA_DEVICE __device__ __forceinline__
// Long routines are compiled once per kernel rather than once per unrolled use.
#define TEGULA_DEVICE_OUTLINE __device__ __noinline__ inline
#define TEGULA_UNROLL _Pragma("unroll")
// Left alone, the compiler unrolls any loop of known length: seconds of work for a wide row.
#define TEGULA_UNROLL_TWICE _Pragma("unroll 2")
#define TEGULA_ROLLED _Pragma("unroll 1")
// NVRTC has no such attribute, and does not reorder accesses on the strength of their types.
#define TEGULA_MAY_ALIAS
// The C library's function of that name.
#define TEGULA_MATH(name) ::name

// Declares `char* const name`, pointing at static shared memory.
#define TEGULA_SHARED(name, bytes)                     \
  __shared__ __align__(16) char name##_storage[bytes]; \
  char* const name = name##_storage

// Without the minimum of one block, ptxas spills registers to fit more blocks on a multiprocessor.
#define TEGULA_KERNEL(threads, words)                      \
  extern "C" __global__ void __launch_bounds__(threads, 1) \
      TEGULA_KERNEL_NAME(const Words<words> arguments)

namespace tegula::simt {

TEGULA_DEVICE int thread_index() { return threadIdx.x; }
TEGULA_DEVICE int64_t block_index() { return blockIdx.x; }
TEGULA_DEVICE int64_t block_count() { return gridDim.x; }
TEGULA_DEVICE void sync_block() { __syncthreads(); }

// `address` is in mapped host memory. A trap would kill the caller's whole context.
TEGULA_DEVICE void report_fault(int64_t address, int64_t status) {
  *reinterpret_cast<volatile int32_t*>(address) = int32_t(status);
  __threadfence_system();
}

namespace ptx {

// The hardware checks for itself.
TEGULA_DEVICE void require_alignment(const void*, int) {}

TEGULA_DEVICE uint32_t shuffle_xor(uint32_t value, int distance) {
  return __shfl_xor_sync(0xffffffff, value, distance);
}

TEGULA_DEVICE int count_ones(uint64_t bits) { return __popcll(bits); }

TEGULA_DEVICE float half_to_float(uint16_t bits) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(bits));
  return result;
}

TEGULA_DEVICE uint16_t float_to_half(float x) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

// The bf16 in the high half, above zeros.
TEGULA_DEVICE uint32_t float_to_high_bfloat(float x) {
  uint32_t bits;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(x), "f"(0.0f));
  return bits;
}

// Toward zero, saturating. NaN gives 0 if both types have 32 bits, and else only the top bit.
#define TEGULA_TRUNCATE(Integer, Float, types, to, from)     \
  TEGULA_DEVICE void truncate(Float x, Integer& result) {    \
    asm("cvt.rzi." types " %0, %1;" : to(result) : from(x)); \
  }
TEGULA_TRUNCATE(int32_t, float, "s32.f32", "=r", "f")
TEGULA_TRUNCATE(uint32_t, float, "u32.f32", "=r", "f")
TEGULA_TRUNCATE(int64_t, float, "s64.f32", "=l", "f")
TEGULA_TRUNCATE(uint64_t, float, "u64.f32", "=l", "f")
TEGULA_TRUNCATE(int32_t, double, "s32.f64", "=r", "d")
TEGULA_TRUNCATE(uint32_t, double, "u32.f64", "=r", "d")
TEGULA_TRUNCATE(int64_t, double, "s64.f64", "=l", "d")
TEGULA_TRUNCATE(uint64_t, double, "u64.f64", "=l", "d")
#undef TEGULA_TRUNCATE

// To nearest even, saturating. NaN gives 0.
TEGULA_DEVICE int32_t round_to_int(float x) {
  int32_t result;
  asm("cvt.rni.s32.f32 %0, %1;" : "=r"(result) : "f"(x));
  return result;
}

}  // namespace ptx
}  // namespace tegula::simt
