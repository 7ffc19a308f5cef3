// Vectors whose lanes follow a pattern that is known when the kernel is built, as those of `x[j /
// 2]` or `x[3 * j]` do: a few loads of neighbouring elements, and fixed shuffles.
#pragma once

#include "load_store.h"

namespace tegula::simd {

// `Length` neighbouring elements, all of which may be read. Lane i takes element Picks[i], or none
// of them if that is -1.
template <int Length, int... Picks>
struct Run {
  const void* start;
};

namespace detail {

// The first `Count` bytes, of 8 at most, by two loads that may overlap.
template <int Count>
TEGULA_INLINE uint64_t read_bytes(const void* p) {
  if constexpr (Count <= 0) {
    return 0;
  } else {
    constexpr int kPart = Count >= 8 ? 8 : Count >= 4 ? 4 : Count >= 2 ? 2 : 1;
    constexpr int kRest = Count >= 8 ? 0 : Count - kPart;
    using Part = typename UnsignedOfSize<kPart>::Type;
    return read<Part>(p) | uint64_t{read<Part>(lane_address<char>(p, kRest))} << (8 * kRest);
  }
}

// The first `Length` lanes. The others are zero, or copies.
template <class B, int Length>
TEGULA_INLINE auto read_first(const void* p) {
  constexpr int kBytes = Length * sizeof(B);
  if constexpr (Length == kLanes) {
    return read_all<B>(p);
  } else if constexpr (Length == 1) {
    return broadcast(read<B>(p));
  } else if constexpr (kHasMaskedAccess<B>) {
    return read_part(static_cast<const B*>(p), lanes_between(0, Length));
  } else if constexpr (sizeof(Vector<B>) == 16) {
    typedef uint64_t Halves __attribute__((vector_size(16)));
    return Vector<B>{
        (Native<B>)Halves{read_bytes<kBytes>(p), read_bytes<kBytes - 8>(lane_address<char>(p, 8))}};
  } else {
    using Whole = typename UnsignedOfSize<sizeof(Vector<B>)>::Type;
    return Vector<B>{(Native<B>)static_cast<Whole>(read_bytes<kBytes>(p))};
  }
}

template <class B, int Length, int... Picks, int... I>
TEGULA_INLINE auto picked(Indices<I...>, Run<Length, Picks...> run) {
  const auto elements = read_first<B, Length>(run.start).v;
  return Vector<B>{__builtin_shufflevector(elements, elements, (Picks < 0 ? I : Picks)...)};
}

template <class B, int Length, int... Picks, int... I>
TEGULA_INLINE void overlay(Vector<B>& image, Run<Length, Picks...> run, Indices<I...> lanes) {
  image.v =
      __builtin_shufflevector(image.v, picked<B>(lanes, run).v, (Picks < 0 ? I : kLanes + I)...);
}

// One shuffle of two sources is often a single instruction.
template <class B, int Length, int... Picks, int Length2, int... Picks2, int... I, class... Others>
TEGULA_INLINE auto picked(Indices<I...> lanes, Run<Length, Picks...> first,
                          Run<Length2, Picks2...> second, Others... others) {
  Vector<B> image{__builtin_shufflevector(read_first<B, Length>(first.start).v,
                                          read_first<B, Length2>(second.start).v,
                                          (Picks2 >= 0  ? kLanes + Picks2
                                           : Picks >= 0 ? Picks
                                                        : I)...)};
  (overlay(image, others, lanes), ...);
  return image;
}

// A register holds so few 64-bit elements that they are read one by one.
template <class B, int Length, int... Picks, int... I>
TEGULA_INLINE void overlay(Pair<B>& image, Run<Length, Picks...> run, Indices<I...>) {
  constexpr int kHalf = kLanes / 2;
  ((Picks < 0 ? void()
              : void((I < kHalf ? image.low : image.high).v[I % kHalf] =
                         read<B>(lane_address<B>(run.start, Picks)))),
   ...);
}

}  // namespace detail

// A lane that takes nothing is unspecified.
template <class T, class... Runs>
TEGULA_INLINE detail::Register<T> load_runs(Runs... runs) {
  using namespace detail;
  constexpr IndicesOf<float> kAll;
  if constexpr (sizeof(T) == 8) {
    U64 image{};
    (overlay(image, runs, kAll), ...);
    return Storage<T>::unpack(image);
  } else {
    return Storage<T>::unpack(picked<Bits<T>>(kAll, runs...));
  }
}

template <class T, int64_t... Values>
TEGULA_INLINE detail::Register<T> lanes_of() {
  static constexpr T kValues[kLanes] = {T(Values)...};
  return load(kValues);
}

template <int64_t... Steps>
TEGULA_INLINE int64_t step_of(int64_t lane) {
  static constexpr int64_t kSteps[] = {Steps...};
  return kSteps[lane];
}

// Lane i is set if bit i is.
template <uint32_t Lanes>
TEGULA_INLINE Mask mask_of() {
#ifdef TEGULA_AVX512
  return {Lanes};
#else
  return {-((detail::broadcast(int32_t{Lanes}).v >> detail::lane_numbers<int32_t>()) & 1)};
#endif
}

}  // namespace tegula::simd
