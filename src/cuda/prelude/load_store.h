// Loads and stores, in global or shared memory. A misaligned one is a fault.
#pragma once

#include "types.h"

namespace tegula::simt {

namespace detail {

// The inverse of splat.
template <class T>
TEGULA_DEVICE T to_storage(Register<T> x) {
  if constexpr (kIsSame<T, Half>) {
    return {x.bits};
  } else if constexpr (kIsSame<T, BFloat>) {
    return {uint16_t(x.bits >> 16)};
  } else if constexpr (kIsSame<T, Bool>) {
    return {x};
  } else {
    return T(x);
  }
}

// What one instruction moves, out of N elements of T. Elements under 32 bits travel inside words,
// since PTX has no vector of eight.
template <class T, int N>
struct Access {
  static_assert((N & (N - 1)) == 0);
  static constexpr int kBytes = N * sizeof(T) < 16 ? N * sizeof(T) : 16;
  static constexpr int kWordBytes = sizeof(T) == 8 ? 8 : kBytes < 4 ? kBytes : 4;
  static constexpr int kElements = kBytes / sizeof(T);
  static constexpr int kPerWord = kWordBytes / sizeof(T);
  using Word = typename UnsignedOfSize<kWordBytes>::Type;

  TEGULA_DEVICE T get(int i) const {
    return as<T>(Bits<T>(words[i / kPerWord] >> (i % kPerWord * 8 * sizeof(T))));
  }
  // Each element is set once, over zeros.
  TEGULA_DEVICE void set(int i, T x) {
    words[i / kPerWord] |= Word(as<Bits<T>>(x)) << (i % kPerWord * 8 * sizeof(T));
  }

  Word words[kBytes / kWordBytes];
};

}  // namespace detail

template <class T>
TEGULA_DEVICE Register<T> load(const T* address) {
  ptx::require_alignment(address, sizeof(T));
  return splat(*address);
}

template <class T>
TEGULA_DEVICE void store(T* address, Register<T> x) {
  ptx::require_alignment(address, sizeof(T));
  *address = detail::to_storage<T>(x);
}

// N consecutive elements, at an address aligned to the smaller of their size and 16 bytes.
template <int N, class T>
TEGULA_DEVICE void load_pack(const T* address, Register<T> (&out)[N]) {
  using Access = detail::Access<T, N>;
  ptx::require_alignment(address, Access::kBytes);
  TEGULA_UNROLL
  for (int first = 0; first < N; first += Access::kElements) {
    Access access;
    ptx::load_words(address + first, access.words);
    TEGULA_UNROLL
    for (int i = 0; i < Access::kElements; ++i) out[first + i] = splat(access.get(i));
  }
}

template <int N, class T>
TEGULA_DEVICE void store_pack(T* address, const Register<T> (&in)[N]) {
  using Access = detail::Access<T, N>;
  ptx::require_alignment(address, Access::kBytes);
  TEGULA_UNROLL
  for (int first = 0; first < N; first += Access::kElements) {
    Access access{};
    TEGULA_UNROLL
    for (int i = 0; i < Access::kElements; ++i) access.set(i, detail::to_storage<T>(in[first + i]));
    ptx::store_words(address + first, access.words);
  }
}

// Rounds to Half or BFloat, two at a time, and stores those.
template <int N, class T>
TEGULA_DEVICE void store_rounded_pack(T* address, const F32 (&in)[N]) {
  U32 pairs[N / 2];
  TEGULA_UNROLL
  for (int i = 0; i < N; i += 2)
    pairs[i / 2] = ptx::narrow_pair<detail::kIsSame<T, BFloat>>(in[i], in[i + 1]);
  store_pack(reinterpret_cast<U32*>(address), pairs);
}

}  // namespace tegula::simt
