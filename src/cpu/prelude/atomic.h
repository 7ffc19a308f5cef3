// Updates of elements that other threads may be updating too.
//
// By is by_add, by_maximum or by_minimum, and an element becomes By::join(lane, element). Integers
// wrap; f16 and bf16 are joined in f32 and rounded once. No other access is ordered by an update.
// Unlike loads and stores, these need each element aligned to its size.
#pragma once

#include "convert.h"
#include "gather.h"
#include "load_store.h"

namespace tegula::simd {

template <class By, class V>
TEGULA_INLINE auto joined(V newcomer, V total) {
  if constexpr (__is_same(V, F16) || __is_same(V, BF16)) {
    return simd::convert<V>(By::join(simd::convert<F32>(newcomer), simd::convert<F32>(total)));
  } else {
    return By::join(newcomer, total);
  }
}

namespace detail {

template <class By, class T>
TEGULA_INLINE Bits<T> joined_bits(Bits<T> newcomer, Bits<T> old) {
  return first_lane(Storage<T>::pack(joined<By>(splat(read<T>(&newcomer)), splat(read<T>(&old)))));
}

// The exchange compares bits, so a NaN in memory cannot make it spin.
template <class By, class T>
TEGULA_OUTLINE void update_element(T* p, Bits<T> newcomer) {
  auto* element = reinterpret_cast<Bits<T>*>(p);
  Bits<T> old = __atomic_load_n(element, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(element, &old, joined_bits<By, T>(newcomer, old),
                                      /*weak=*/true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

#if defined(TEGULA_AVX2) || defined(TEGULA_AVX512)
// Elements of 32 bits, as many as one locked instruction exchanges.
struct Four {
  uint64_t low, high;
};

// Where another thread came between, those four go one by one.
template <class By, class T>
TEGULA_OUTLINE void update_by_fours(T* p, Register<T> x) {
  constexpr int kFours = kLanes / 4;
  Four before[kFours], after[kFours];
  const Register<T> old = load(p);
  store(reinterpret_cast<T*>(before), old);
  store(reinterpret_cast<T*>(after), joined<By>(x, old));
  for (int four = 0; four < kFours; ++four) {
    bool is_done = false;
    asm volatile("lock cmpxchg16b %1"
                 : "=@ccz"(is_done), "+m"(reinterpret_cast<Four*>(p)[four]), "+a"(before[four].low),
                   "+d"(before[four].high)
                 : "b"(after[four].low), "c"(after[four].high)
                 : "memory");
    for (int lane = 4 * four; !is_done && lane < 4 * four + 4; ++lane)
      update_element<By>(p + lane, bits_of(x)[lane]);
  }
}
#endif

// The same for a place that no other thread comes to.
template <class By, class T>
TEGULA_INLINE void join_element(T* p, Bits<T> newcomer) {
  write(p, joined_bits<By, T>(newcomer, read<Bits<T>>(p)));
}

}  // namespace detail

// The first `count` lanes, in order, into address_of(lane). A null address skips its lane.
template <class By, class T, class AddressOf>
TEGULA_INLINE void atomic_scatter(detail::Register<T> x, int64_t count, AddressOf address_of) {
  detail::put_each<T, detail::update_element<By, T>>(x, count, address_of);
}

// The same for places that no other thread comes to.
template <class By, class T, class AddressOf>
TEGULA_INLINE void join_into(detail::Register<T> x, int64_t count, AddressOf address_of) {
  detail::put_each<T, detail::join_element<By, T>>(x, count, address_of);
}

// The same where no address is null.
template <int Count, class By, class T, class AddressOf>
TEGULA_INLINE void join_into_first(detail::Register<T> x, AddressOf address_of) {
  detail::put_first<Count, T, detail::join_element<By, T>>(x, address_of);
}

// The first `count` lanes, in order, into p[lane * step].
template <class By, class T>
TEGULA_INLINE void atomic_update(T* p, int64_t step, detail::Register<T> x, int64_t count) {
#if defined(TEGULA_AVX2) || defined(TEGULA_AVX512)
  if constexpr (sizeof(T) == 4) {
    if (step == 1 && count == kLanes && reinterpret_cast<uintptr_t>(p) % sizeof(detail::Four) == 0)
      return detail::update_by_fours<By>(p, x);
  }
#endif
  atomic_scatter<By, T>(x, count, [=](int64_t lane) {
    return static_cast<T*>(detail::lane_address<T>(p, lane, step));
  });
}

// Returns the old value.
TEGULA_INLINE uint64_t fetch_add(uint64_t* counter, uint64_t amount) {
  return __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
}

}  // namespace tegula::simd
