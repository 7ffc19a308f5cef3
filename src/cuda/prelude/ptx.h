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
#define TEGULA_PRAGMA(words) _Pragma(#words)
#define TEGULA_UNROLL_BY(count) TEGULA_PRAGMA(unroll(count))
// The C library's function of that name.
#define TEGULA_MATH(name) ::name

// Declares `char* const name`, pointing at static shared memory.
#define TEGULA_SHARED(name, bytes)                     \
  __shared__ __align__(16) char name##_storage[bytes]; \
  char* const name = name##_storage

// The same for the memory that the launch provides, which alone can exceed 48 KB.
#define TEGULA_DYNAMIC_SHARED(name, bytes)               \
  extern __shared__ __align__(16) char name##_storage[]; \
  char* const name = name##_storage

// The launch's first `words` are `arguments`. Each further word is a parameter, which the rest
// declare. Without the minimum of one block, ptxas spills registers to fit more blocks on a
// multiprocessor. Unless they are a grid constant, each thread copies words that it indexes.
#define TEGULA_KERNEL(threads, words, ...)                 \
  extern "C" __global__ void __launch_bounds__(threads, 1) \
      TEGULA_KERNEL_NAME(const __grid_constant__ Words<words> arguments, ##__VA_ARGS__)

namespace tegula::simt {

TEGULA_DEVICE int thread_index() { return threadIdx.x; }
TEGULA_DEVICE int64_t block_index() { return blockIdx.x; }
TEGULA_DEVICE int64_t block_count() { return gridDim.x; }
TEGULA_DEVICE void sync_block() { __syncthreads(); }

// `address` is in mapped host memory, where each access is a trip over the bus. So of many faults,
// one thread of a warp looks, and only those that find none yet go on.
TEGULA_DEVICE bool is_first_fault(int64_t address) {
  return __ffs(__activemask()) == threadIdx.x % 32 + 1 &&
         *reinterpret_cast<volatile int32_t*>(address) == 0;
}

// After all that this thread has written. A trap would kill the caller's whole context.
TEGULA_DEVICE_OUTLINE void report_fault(int64_t address, int64_t status) {
  if (!is_first_fault(address)) return;
  __threadfence_system();
  *reinterpret_cast<volatile int32_t*>(address) = int32_t(status);
  __threadfence_system();
}

namespace ptx {

// The hardware checks for itself.
TEGULA_DEVICE void require_alignment(const void*, int) {}

// Told so, the compiler takes the instructions for global memory, and not the general ones.
template <class Pointer>
TEGULA_DEVICE Pointer in_global(int64_t address) {
  return static_cast<Pointer>(__cvta_global_to_generic(address));
}

// Up to 16 bytes, aligned to their size.
template <class Word, int N>
struct alignas(N * sizeof(Word)) Vector {
  Word words[N];
};

template <class Word, int N>
TEGULA_DEVICE void load_words(const void* address, Word (&out)[N]) {
  const auto all = *static_cast<const Vector<Word, N>*>(address);
  TEGULA_UNROLL
  for (int i = 0; i < N; ++i) out[i] = all.words[i];
}

// Left to itself, the compiler often stores the words to global memory one by one. It settles
// `__isGlobal` while compiling.
template <class Word, int N>
TEGULA_DEVICE void store_words(void* address, const Word (&in)[N]) {
  if (N == 1 || !__isGlobal(address)) {
    Vector<Word, N> all;
    TEGULA_UNROLL
    for (int i = 0; i < N; ++i) all.words[i] = in[i];
    *static_cast<Vector<Word, N>*>(address) = all;
    return;
  }
  const auto global = __cvta_generic_to_global(address);
  if constexpr (N == 4) {
    asm volatile("st.global.v4.b32 [%0], {%1,%2,%3,%4};"
                 :
                 : "l"(global), "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
                 : "memory");
  } else if constexpr (N == 2 && sizeof(Word) == 4) {
    asm volatile("st.global.v2.b32 [%0], {%1,%2};"
                 :
                 : "l"(global), "r"(in[0]), "r"(in[1])
                 : "memory");
  } else if constexpr (N == 2) {
    asm volatile("st.global.v2.b64 [%0], {%1,%2};"
                 :
                 : "l"(global), "l"(in[0]), "l"(in[1])
                 : "memory");
  }
}

TEGULA_DEVICE uint32_t shuffle_xor(uint32_t value, int distance) {
  return __shfl_xor_sync(0xffffffff, value, distance);
}

TEGULA_DEVICE bool any_in_warp(bool holds) { return __any_sync(0xffffffff, holds) != 0; }

// NaN propagates, and +0 beats -0.
TEGULA_DEVICE float larger(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// The special function unit's own results, within 2 ULP or so. Without ".ftz" they cover
// subnormals.
#define TEGULA_APPROXIMATE(name, instruction)            \
  TEGULA_DEVICE float name(float x) {                    \
    float result;                                        \
    asm(instruction " %0, %1;" : "=f"(result) : "f"(x)); \
    return result;                                       \
  }
TEGULA_APPROXIMATE(approximate_exp2, "ex2.approx.f32")
TEGULA_APPROXIMATE(approximate_sqrt, "sqrt.approx.f32")
TEGULA_APPROXIMATE(approximate_rsqrt, "rsqrt.approx.f32")
#undef TEGULA_APPROXIMATE

TEGULA_DEVICE float approximate_quotient(float a, float b) {
  float result;
  asm("div.full.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

// Of the whole warp, in each of its threads.
TEGULA_DEVICE uint32_t least_in_warp(uint32_t value) {
  return __reduce_min_sync(0xffffffff, value);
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

// Both rounded to nearest even, in one word.
template <bool IsBFloat>
TEGULA_DEVICE uint32_t narrow_pair(float low, float high) {
  uint32_t bits;
  if constexpr (IsBFloat) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  }
  return bits;
}

// The code of e4m3fn or e5m2, to nearest even, saturating. NaN gives 0x7f. It needs sm_89.
template <bool IsE4M3>
TEGULA_DEVICE int32_t float_to_fp8(float x) {
  uint16_t pair;
  if constexpr (IsE4M3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.0f), "f"(x));
  }
  return pair;
}

// The f16 of the same value. It needs sm_89.
TEGULA_DEVICE uint16_t e4m3_to_half(int32_t code) {
  uint32_t pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(uint16_t(code)));
  return uint16_t(pair);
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

// Atomics, in global or shared memory. The builtins know 64 bits only as `long long`.

TEGULA_DEVICE int32_t* builtin(int32_t* address) { return address; }
TEGULA_DEVICE uint32_t* builtin(uint32_t* address) { return address; }
TEGULA_DEVICE float* builtin(float* address) { return address; }
TEGULA_DEVICE double* builtin(double* address) { return address; }
TEGULA_DEVICE auto builtin(int64_t* address) { return reinterpret_cast<long long*>(address); }
TEGULA_DEVICE auto builtin(uint64_t* address) {
  return reinterpret_cast<unsigned long long*>(address);
}

// Unsigned integers and floats. In f32, subnormal operands and results may be flushed to zero.
template <class T>
TEGULA_DEVICE void atomic_add(T* address, T value) {
  atomicAdd(builtin(address), value);
}
// Integers.
template <class T>
TEGULA_DEVICE void atomic_max(T* address, T value) {
  atomicMax(builtin(address), value);
}
template <class T>
TEGULA_DEVICE void atomic_min(T* address, T value) {
  atomicMin(builtin(address), value);
}
// Unsigned integers. Returns what was there.
template <class T>
TEGULA_DEVICE T compare_and_swap(T* address, T expected, T value) {
  return atomicCAS(builtin(address), expected, value);
}

// Asynchronous copies from global to shared memory.

TEGULA_DEVICE uint32_t shared_address(const void* address) {
  return uint32_t(__cvta_generic_to_shared(address));
}

// The same address, which the compiler cannot take apart. It would otherwise work out each of its
// neighbours afresh from the indices, at several 64-bit instructions each.
template <class T>
TEGULA_DEVICE T* opaque(T* address) {
  asm("" : "+l"(address));
  return address;
}

// Starts to fill 16 aligned bytes with `bytes` from an aligned source, and then zeros.
TEGULA_DEVICE void copy_async(void* to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(to)), "l"(__cvta_generic_to_global(from)), "r"(bytes)
               : "memory");
}

// Makes a group, perhaps empty, of the copies that this thread has started since its last one.
TEGULA_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all of this thread's groups but the newest `Pending`.
template <int Pending>
TEGULA_DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

// Tensor cores. The whole warp must call these. Below, a lane's number is 4 * g + t.

// Loads four 8x8 matrices of 16-bit elements from shared memory; lane 8 * q + r gives the aligned
// address of row r of matrix q. `out[q]` gets elements (g, 2t) and (g, 2t + 1) of that matrix, or
// of its transpose.
template <bool Transposed>
TEGULA_DEVICE void load_matrices(uint32_t (&out)[4], const void* row) {
#define TEGULA_LOAD_MATRICES(order)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" order ".shared.b16 {%0,%1,%2,%3}, [%4];" \
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])                 \
               : "r"(shared_address(row))                                               \
               : "memory")
  if constexpr (Transposed) {
    TEGULA_LOAD_MATRICES(".trans");
  } else {
    TEGULA_LOAD_MATRICES("");
  }
#undef TEGULA_LOAD_MATRICES
}

enum class Factor { F16, BF16, S8, U8 };

// Adds a product of 16 rows by 8 columns, 32 bytes deep, to `c`. Integers wrap.
// `a[q]` holds row g + 8 * (q % 2), at the four bytes of depth from 16 * (q / 2) + 4t.
// `b[q]` holds column g, at the four bytes from 16q + 4t.
// `c[q]` is row g + 8 * (q / 2), column 2t + q % 2.
template <Factor A, Factor B, class V>
TEGULA_DEVICE void mma(V (&c)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]) {
#define TEGULA_MMA(left, right, shape, types, sum)                      \
  if constexpr (A == Factor::left && B == Factor::right)                \
  asm volatile("mma.sync.aligned." shape ".row.col." types              \
               " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : sum(c[0]), sum(c[1]), sum(c[2]), sum(c[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  TEGULA_MMA(F16, F16, "m16n8k16", "f32.f16.f16.f32", "+f");
  TEGULA_MMA(BF16, BF16, "m16n8k16", "f32.bf16.bf16.f32", "+f");
  TEGULA_MMA(S8, S8, "m16n8k32", "s32.s8.s8.s32", "+r");
  TEGULA_MMA(S8, U8, "m16n8k32", "s32.s8.u8.s32", "+r");
  TEGULA_MMA(U8, S8, "m16n8k32", "s32.u8.s8.s32", "+r");
  TEGULA_MMA(U8, U8, "m16n8k32", "s32.u8.u8.s32", "+r");
#undef TEGULA_MMA
}

}  // namespace ptx
}  // namespace tegula::simt
