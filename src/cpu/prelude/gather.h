// Accesses that go lane by lane.
//
// They are scalar loads: the gather instructions are slower than those on AMD, and on Intel since
// the microcode against Downfall.
#pragma once

#include "load_store.h"

namespace tegula::simd {

// Hides from the compiler that these indices are in a register too. On Zen 3 a gather takes 2.6 ns
// with its indices read from memory, 3.4 with them extracted, and 4.6 with them stored and
// reloaded.
TEGULA_INLINE const int64_t* in_memory(const int64_t* indices) {
  asm("" : "+r"(indices));
  return indices;
}

TEGULA_INLINE bool none_negative(I64 x) {
  const auto both = x.low.v | x.high.v;
#if defined(TEGULA_AVX512)
  return _mm512_movepi64_mask((__m512i)both) == 0;
#elif defined(TEGULA_AVX2)
  return _mm256_movemask_pd((__m256d)both) == 0;
#else
  return (both[0] | both[1]) >= 0;
#endif
}

namespace detail {

// Builds the vector in registers: reloading separately stored lanes would stall.
template <class B, int Count, int First, class AddressOf, int... I>
TEGULA_INLINE auto read_each(AddressOf address_of, Indices<I...>) {
  return Vector<B>{Native<B>{read<B>(address_of(First + I < Count ? First + I : 0))...}};
}
template <class B, int Count, class AddressOf>
TEGULA_INLINE Image<B> read_each(AddressOf address_of) {
  if constexpr (sizeof(B) == 8) {
    return {read_each<B, Count, 0>(address_of, IndicesOf<B>{}),
            read_each<B, Count, kLanes / 2>(address_of, IndicesOf<B>{})};
  } else {
    return read_each<B, Count, 0>(address_of, IndicesOf<B>{});
  }
}

template <class B>
TEGULA_OUTLINE Image<B> read_or_zero(const void* const* addresses) {
  static constexpr B kZero = 0;
  return read_each<B, kLanes>([&](int lane) { return addresses[lane] ? addresses[lane] : &kZero; });
}

// Calls Put(address_of(lane), its bits) for the first `count` lanes, in order. A null address skips
// its lane.
template <class T, auto Put, class AddressOf>
TEGULA_INLINE void put_each(Register<T> x, int64_t count, AddressOf address_of) {
  Bits<T> lanes[kLanes];
  write_all(lanes, Storage<T>::pack(x));
#pragma GCC unroll 1
  for (int64_t i = 0; i < count; ++i) {
    if (T* p = address_of(i)) Put(p, lanes[i]);
  }
}

// The same where no address is null.
template <int Count, class T, auto Put, class AddressOf>
TEGULA_INLINE void put_first(Register<T> x, AddressOf address_of) {
  Bits<T> lanes[kLanes];
  write_all(lanes, Storage<T>::pack(x));
#pragma GCC unroll 16
  for (int i = 0; i < Count; ++i) Put(address_of(i), lanes[i]);
}

template <class T>
TEGULA_INLINE void replace_element(T* p, Bits<T> newcomer) {
  write(p, newcomer);
}

}  // namespace detail

// The first `Count` lanes, from address_of(lane). The others are copies.
template <int Count, class T, class AddressOf>
TEGULA_INLINE detail::Register<T> gather_first(AddressOf address_of) {
  return detail::Storage<T>::unpack(detail::read_each<detail::Bits<T>, Count>(address_of));
}

// The first `count` lanes, from address_of(lane). A null address skips its lane.
template <class T, class AddressOf>
TEGULA_INLINE detail::Register<T> gather(int64_t count, AddressOf address_of) {
  const void* addresses[kLanes];
#pragma GCC unroll 1
  for (int64_t i = 0; i < kLanes; ++i) addresses[i] = i < count ? address_of(i) : nullptr;
  return detail::Storage<T>::unpack(detail::read_or_zero<detail::Bits<T>>(addresses));
}

// The first `count` lanes, in order, to address_of(lane). A null address skips its lane.
template <class T, class AddressOf>
TEGULA_INLINE void scatter(detail::Register<T> x, int64_t count, AddressOf address_of) {
  detail::put_each<T, detail::replace_element<T>>(x, count, address_of);
}

// The same where no address is null.
template <int Count, class T, class AddressOf>
TEGULA_INLINE void scatter_first(detail::Register<T> x, AddressOf address_of) {
  detail::put_first<Count, T, detail::replace_element<T>>(x, address_of);
}

// Lane i is value_of(i).
template <class T, class ValueOf>
TEGULA_INLINE detail::Register<T> generate(ValueOf value_of) {
  T lanes[kLanes];
#pragma GCC unroll 1
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = value_of(i);
  return load(lanes);
}

}  // namespace tegula::simd
