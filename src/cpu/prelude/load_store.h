// Loads and stores, overloaded on the storage type.
//
// Addresses may be misaligned and moves are bit-exact. A lane that is not asked for is never
// touched in memory, and loads as zero. Strides count elements and may be any int64.
//
// Every access moves an "image", the lanes' bits packed as they lie in a contiguous array, so it is
// written once for each element width. Storage<T> converts between images and registers.
#pragma once

#include "isa.h"
#include "lanes.h"

namespace tegula::simd {

namespace detail {

template <class T>
struct Storage {
  using Register = decltype(splat(T{}));
  using Image = decltype(as<Bits<T>>(Register{}));
  TEGULA_INLINE static Register unpack(Image image) { return as<T>(image); }
  TEGULA_INLINE static Image pack(Register x) { return as<Bits<T>>(x); }
};

template <class T>
  requires(sizeof(T) < 4)
struct Storage<T> {
  using Register = I32;
  using Image = Vector<Bits<T>>;
  TEGULA_INLINE static I32 unpack(Image image) { return widen(as<T>(image)); }
  TEGULA_INLINE static Image pack(I32 x) {
    if constexpr (sizeof(T) == 1) return narrow_to_8(as<uint32_t>(x));
    if constexpr (sizeof(T) == 2) return narrow_to_16(as<uint32_t>(x));
  }
};

template <>
struct Storage<Bool> {
  using Register = Mask;
  using Image = U8;
  TEGULA_INLINE static Mask unpack(U8 image) { return ne(widen(image), I32{}); }
  TEGULA_INLINE static U8 pack(Mask x) { return narrow_to_8(select(x, splat(1u), U32{})); }
};

template <>
struct Storage<Half> {
  using Register = F16;
  using Image = U16;
  TEGULA_INLINE static F16 unpack(U16 image) { return {image}; }
  TEGULA_INLINE static U16 pack(F16 x) { return x.bits; }
};

template <>
struct Storage<BFloat> {
  using Register = BF16;
  using Image = U16;
  TEGULA_INLINE static BF16 unpack(U16 image) {
#ifdef TEGULA_GENERIC
    return {{(U32::Native)widen(image).v << 16}};
#else
    return {widen_to_high_halves(image)};
#endif
  }
  TEGULA_INLINE static U16 pack(BF16 x) { return narrow_high_halves(x.bits); }
};

template <class T>
using Register = typename Storage<T>::Register;

// B is the unsigned integer as wide as an element.
template <class B>
using Image = typename Storage<B>::Image;

template <class B>
TEGULA_INLINE Image<B> read_all(const void* p) {
  if constexpr (sizeof(B) == 8) {
    return {{read<Native<B>>(p)}, {read<Native<B>>(lane_address<B>(p, kLanes / 2))}};
  } else {
    return {read<Native<B>>(p)};
  }
}

template <class B>
TEGULA_INLINE void write_all(void* p, Vector<B> image) {
  write(p, image.v);
}
template <class B>
TEGULA_INLINE void write_all(void* p, Pair<B> image) {
  write(p, image.low.v);
  write(lane_address<B>(p, kLanes / 2), image.high.v);
}

template <class B>
TEGULA_INLINE void stream_all(void* p, Vector<B> image) {
#ifdef TEGULA_GENERIC
  write_all(p, image);
#else
  if constexpr (sizeof(image) == 8) _mm_stream_si64((long long*)p, (long long)image.v);
  if constexpr (sizeof(image) == 16) _mm_stream_si128((__m128i*)p, (__m128i)image.v);
  if constexpr (sizeof(image) == 32) _mm256_stream_si256((__m256i*)p, (__m256i)image.v);
  if constexpr (sizeof(image) == 64) _mm512_stream_si512((__m512i*)p, (__m512i)image.v);
#endif
}
template <class B>
TEGULA_INLINE void stream_all(void* p, Pair<B> image) {
  stream_all(p, image.low);
  stream_all(lane_address<B>(p, kLanes / 2), image.high);
}

// Builds the vector in registers: reloading separately stored lanes would stall.
template <class B, int... I>
TEGULA_OUTLINE Vector<B> read_spaced(const void* p, int64_t stride, Indices<I...>) {
  return {Native<B>{read<B>(lane_address<B>(p, I, stride))...}};
}
template <class B>
TEGULA_INLINE Image<B> read_spaced(const void* p, int64_t stride) {
  if constexpr (sizeof(B) == 8) {
    return {read_spaced<B>(p, stride, IndicesOf<B>{}),
            read_spaced<B>(lane_address<B>(p, kLanes / 2, stride), stride, IndicesOf<B>{})};
  } else {
    return read_spaced<B>(p, stride, IndicesOf<B>{});
  }
}

// Two loads, which overlap by one element so that the second stops at the last lane.
template <class B, int... I>
TEGULA_INLINE Vector<B> read_alternate(const void* p, Indices<I...>) {
  constexpr int kSize = sizeof...(I);
  return {__builtin_shufflevector(read<Native<B>>(p),
                                  read<Native<B>>(lane_address<B>(p, kSize - 1)),
                                  (2 * I + (2 * I >= kSize))...)};
}
template <class B>
TEGULA_INLINE Image<B> read_alternate(const void* p) {
  if constexpr (sizeof(B) == 8) {
    return {read_alternate<B>(p, IndicesOf<B>{}),
            read_alternate<B>(lane_address<B>(p, kLanes), IndicesOf<B>{})};
  } else {
    return read_alternate<B>(p, IndicesOf<B>{});
  }
}

template <class B>
TEGULA_OUTLINE Image<B> read_lanes(const void* p, int64_t stride, int64_t first, int64_t last) {
  if (first <= 0 && last >= kLanes) return stride == 1 ? read_all<B>(p) : read_spaced<B>(p, stride);
#ifdef TEGULA_AVX2
  if constexpr (sizeof(B) == 2) {
    if (stride == 1) return read_words(p, clamp_lane(first), clamp_lane(last));
  }
#endif
  B lanes[kLanes] = {};
  const int end = clamp_lane(last);
#pragma GCC unroll 1
  for (int i = clamp_lane(first); i < end; ++i) lanes[i] = read<B>(lane_address<B>(p, i, stride));
  return read_all<B>(lanes);
}

// In lane order, so the last lane wins when the stride is 0.
template <class B>
TEGULA_OUTLINE void write_lanes(void* p, int64_t stride, Image<B> image, int64_t count) {
  if (stride == 1 && count == kLanes) {
    write_all(p, image);
  } else if (count == kLanes) {
    B lanes[kLanes];
    write_all(lanes, image);
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) write(lane_address<B>(p, i, stride), lanes[i]);
  } else {
    B lanes[kLanes];
    write_all(lanes, image);
#pragma GCC unroll 1
    for (int64_t i = 0; i < count; ++i) write(lane_address<B>(p, i, stride), lanes[i]);
  }
#ifndef TEGULA_GENERIC
  // g++ 12 omits this from a kernel that ends with this call, which slows the SSE code after it.
  _mm256_zeroupper();
#endif
}

}  // namespace detail

template <class T>
TEGULA_INLINE detail::Register<T> load(const T* p) {
  return detail::Storage<T>::unpack(detail::read_all<detail::Bits<T>>(p));
}

// Lanes first <= i < last. The bounds may be any values.
template <class T>
TEGULA_INLINE detail::Register<T> load(const T* p, int64_t first, int64_t last) {
  using namespace detail;
  if constexpr (kHasMaskedAccess<T>) {
    const auto* bits = reinterpret_cast<const Bits<T>*>(p);
    return Storage<T>::unpack(read_part(bits, lanes_between(first, last)));
#ifdef TEGULA_AVX2
  } else if constexpr (sizeof(T) == 2) {
    return Storage<T>::unpack(read_words(p, clamp_lane(first), clamp_lane(last)));
#endif
  } else {
    return Storage<T>::unpack(read_lanes<Bits<T>>(p, 1, first, last));
  }
}

template <class T>
TEGULA_INLINE detail::Register<T> load_splat(const T* p) {
#ifdef TEGULA_AVX512
  // Through a general register, the scales of int4 weights made their product 7% slower.
  if constexpr (__is_same(T, BFloat))
    return {U32{(U32::Native)_mm512_set1_epi16(detail::read<int16_t>(p)) << 16}};
#endif
  return splat(detail::read<T>(p));
}

// A constant stride of 2 also reads, and ignores, the elements between the lanes.
template <class T>
TEGULA_INLINE detail::Register<T> load_strided(const T* p, int64_t stride) {
  using namespace detail;
  using B = Bits<T>;
  if (__builtin_constant_p(stride) && stride == 2) return Storage<T>::unpack(read_alternate<B>(p));
  return Storage<T>::unpack(stride == 1    ? read_all<B>(p)
                            : stride == -1 ? reverse(read_all<B>(lane_address<B>(p, 1 - kLanes)))
                                           : read_spaced<B>(p, stride));
}

template <class T>
TEGULA_INLINE detail::Register<T> load_strided(const T* p, int64_t stride, int64_t first,
                                               int64_t last) {
  using namespace detail;
  if constexpr ((sizeof(T) == 2 || sizeof(T) == 4) && kHasMaskedAccess<uint32_t>) {
    if (__builtin_constant_p(stride) && stride == 2) {
      using B = Bits<T>;
      const int begin = 2 * clamp_lane(first), end = 2 * clamp_lane(last) - 1;
      const auto half = [&](int start) __attribute__((always_inline)) {
        const auto* part = static_cast<const B*>(lane_address<B>(p, start));
        if constexpr (kHasMaskedAccess<B>) {
          return read_part(part, lanes_between(begin - start, end - start));
        } else {
          return read_lanes<B>(part, 1, begin - start, end - start);
        }
      };
      return Storage<T>::unpack(pick<0, 2>(half(0), half(kLanes)));
    }
  }
  return Storage<T>::unpack(read_lanes<Bits<T>>(p, stride, first, last));
}

// Narrow integers keep the low bits of each lane.
template <class T>
TEGULA_INLINE void store(T* p, detail::Register<T> x) {
  detail::write_all(p, detail::Storage<T>::pack(x));
}

// The first `count` lanes, where 0 <= count <= kLanes.
template <class T>
TEGULA_INLINE void store(T* p, detail::Register<T> x, int64_t count) {
  using namespace detail;
  if constexpr (requires { write_first(p, Storage<T>::pack(x), count); }) {
    write_first(p, Storage<T>::pack(x), count);
  } else if constexpr (kHasMaskedAccess<T>) {
    write_part(p, Storage<T>::pack(x), lanes_between(0, count));
  } else {
    write_lanes<Bits<T>>(p, 1, Storage<T>::pack(x), count);
  }
}

// As a few plain stores: on Zen 3, a masked one takes as long as ten of those.
template <int Count = 1, class T>
TEGULA_INLINE void store_first(T* p, detail::Register<T> x) {
  const auto image = detail::Storage<T>::pack(x);
#ifdef TEGULA_AVX512
  if constexpr (Count > 1) return detail::write_part(p, image, lanes_between(0, Count));
#endif
  if constexpr (Count == 1) return detail::write(p, first_lane(image));
  __builtin_memcpy(static_cast<void*>(p), &image, Count * sizeof(T));
}

template <class T>
TEGULA_INLINE void store_strided(T* p, int64_t stride, detail::Register<T> x, int64_t count) {
  detail::write_lanes<detail::Bits<T>>(p, stride, detail::Storage<T>::pack(x), count);
}

template <class T>
TEGULA_INLINE void store_strided(T* p, int64_t stride, detail::Register<T> x) {
  using namespace detail;
  const auto image = Storage<T>::pack(x);
  if (stride == 1) return write_all(p, image);
  if (stride == -1) return write_all(lane_address<T>(p, 1 - kLanes), reverse(image));
  write_lanes<Bits<T>>(p, stride, image, kLanes);
}

// Copies `count` elements to memory that they do not overlap, a whole register at a time whatever
// their width, and at least one. The last store overlaps the one before, so it needs no mask.
template <class T>
TEGULA_INLINE void copy_run(T* to, const T* from, int64_t count) {
  using namespace detail;
  constexpr int64_t kStep = sizeof(U32) / sizeof(T);
  const auto move = [&](int64_t at) {
    write(lane_address<T>(to, at), read<U32::Native>(lane_address<T>(from, at)));
  };
  // memcpy writes lines without reading them first. But its call costs more than a short row does,
  // and on Zen 3 it takes ten times as long if `to` lies a few bytes further into its page.
  if (count * sizeof(T) >= 2048 && ((uintptr_t)to ^ (uintptr_t)from) % 64 == 0)
    return (void)__builtin_memcpy(to, from, count * sizeof(T));
  // A loop that only copied would become that call too.
  for (int64_t at = 0; at < count - kStep; at += kStep) {
    move(at);
    asm("" : "+r"(at));
  }
  move(count - kStep);
}

// Has `x` worked out here, and once. In a stencil, g++ would load a value again for each use, and
// put off the arithmetic until all the loads had filled the registers.
TEGULA_INLINE F32 in_register(F32 x) {
#ifdef __x86_64__
  asm("" : "+v"(x.v));
#endif
  return x;
}

// For elements that are only moved.
TEGULA_INLINE Half* as_halves(BFloat* p) { return reinterpret_cast<Half*>(p); }
TEGULA_INLINE const Half* as_halves(const BFloat* p) { return reinterpret_cast<const Half*>(p); }

// Into the L2 cache: in L1 the next row would push out the one being worked on. Never faults.
TEGULA_INLINE void prefetch(const void* address) { __builtin_prefetch(address, 0, 2); }

template <class T>
TEGULA_INLINE void prefetch_at(const T* p, int64_t offset) {
  prefetch(detail::lane_address<T>(p, offset));
}

// The same for `count` elements from p[offset] on.
template <class T>
TEGULA_INLINE void prefetch_run(const T* p, int64_t offset, int64_t count) {
  for (int64_t at = 0; at < count; at += 64 / sizeof(T)) prefetch_at(p, offset + at);
  prefetch_at(p, offset + count - 1);
}

// p[offset] into the L1 cache.
template <class T>
TEGULA_INLINE void prefetch_soon(const T* p, int64_t offset) {
  __builtin_prefetch(detail::lane_address<T>(p, offset), 0, 3);
}

TEGULA_INLINE bool is_line_aligned(const void* address) { return (uintptr_t)address % 64 == 0; }

// With `streams`, p must be a multiple of kLanes elements past an aligned line, and the store
// bypasses the cache. Other threads see it only after a store fence.
template <class T>
TEGULA_INLINE void store_or_stream(T* p, detail::Register<T> x, bool streams) {
  const auto image = detail::Storage<T>::pack(x);
  streams ? detail::stream_all(p, image) : detail::write_all(p, image);
}

}  // namespace tegula::simd
