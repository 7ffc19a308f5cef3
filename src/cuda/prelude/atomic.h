// Atomic updates of one element. Each gives the bits of the plain primitive, rounded to T.
#pragma once

#include "convert.h"
#include "load_store.h"
#include "reduce.h"

namespace tegula::simt {

namespace detail {

template <class By, class T>
TEGULA_DEVICE T joined(Register<T> newcomer, T old) {
  if constexpr (kIsSame<T, Half> || kIsSame<T, BFloat>) {
    const F32 wide = By::join(convert<F32>(newcomer), convert<F32>(splat(old)));
    return to_storage<T>(convert<Register<T>>(wide));
  } else {
    return to_storage<T>(By::join(newcomer, splat(old)));
  }
}

// An element under 32 bits is updated through its aligned word, whose other bytes stay the same.
template <class By, class T>
TEGULA_DEVICE_OUTLINE void update_by_swapping(T* address, Register<T> value) {
  using Word = typename UnsignedOfSize<sizeof(T) == 8 ? 8 : 4>::Type;
  const int skipped = int(reinterpret_cast<uint64_t>(address) % sizeof(Word));
  Word* const word = reinterpret_cast<Word*>(reinterpret_cast<char*>(address) - skipped);
  const int shift = 8 * skipped;
  Word seen = *static_cast<volatile Word*>(word), expected;
  do {
    expected = seen;
    const auto old = Bits<T>(expected >> shift);
    const Word change = Word(old ^ as<Bits<T>>(joined<By>(value, as<T>(old)))) << shift;
    if (change == 0) return;
    seen = ptx::compare_and_swap(word, expected, expected ^ change);
  } while (seen != expected);
}

}  // namespace detail

// For a fault whose message shows values; see MappedWord in cuda/gpu.h. Only the first to come
// writes, so the values belong together.
TEGULA_DEVICE_OUTLINE void report_fault_with(int64_t address, int64_t status, int64_t first,
                                             int64_t second) {
  if (!is_first_fault(address) ||
      ptx::compare_and_swap(reinterpret_cast<uint32_t*>(address) + 1, 0u, 1u) != 0)
    return;
  reinterpret_cast<volatile int64_t*>(address)[1] = first;
  reinterpret_cast<volatile int64_t*>(address)[2] = second;
  report_fault(address, status);
}

// T is any storage type but Bool.
template <class By, class T>
TEGULA_DEVICE void atomic(T* address, Register<T> value) {
  constexpr bool kAdds = detail::kIsSame<By, by_add>;
  if constexpr (sizeof(T) < 4 || (detail::kIsFloat<T> && !kAdds) || detail::kIsSame<By, by_mul>) {
    detail::update_by_swapping<By>(address, value);
  } else if constexpr (detail::kIsSame<T, float>) {
    // The hardware flushes subnormals. Beside an addend of 2^-100 or more, a subnormal is rounded
    // away in any case, and the sum cannot be one.
    abs(value) < 7.9e-31f ? detail::update_by_swapping<By>(address, value)
                          : ptx::atomic_add(address, value);
  } else if constexpr (kAdds) {
    using Wrapping = decltype(detail::wrapping(value));
    ptx::atomic_add(reinterpret_cast<Wrapping*>(address), Wrapping(value));
  } else if constexpr (detail::kIsSame<By, by_maximum>) {
    ptx::atomic_max(address, value);
  } else {
    ptx::atomic_min(address, value);
  }
}

// Returns the old value.
TEGULA_DEVICE uint64_t fetch_add(uint64_t* counter, uint64_t amount) {
  uint64_t seen = 0, expected;
  do {
    expected = seen;
    seen = ptx::compare_and_swap(counter, expected, expected + amount);
  } while (seen != expected);
  return seen;
}

}  // namespace tegula::simt
