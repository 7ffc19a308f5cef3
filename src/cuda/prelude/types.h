// Register and storage types.
#pragma once

namespace tegula::simt {

// A kernel's arguments.
template <int N>
struct Words {
  int64_t word[N];
};

// Any non-zero byte reads as true; stores write 0 or 1.
struct Bool {
  uint8_t bits;
};
struct Half {
  uint16_t bits;
};
struct BFloat {
  uint16_t bits;
};

using Mask = bool;
using F32 = float;
using F64 = double;
using I32 = int32_t;  // Holds the 8- and 16-bit integers too.
using U32 = uint32_t;
using I64 = int64_t;
using U64 = uint64_t;

struct F16 {
  uint16_t bits;
};
// The bits sit in the high half and the low half is zero, so widening is free.
struct BF16 {
  uint32_t bits;
};

// From a storage type to its register type.
template <class T>
TEGULA_DEVICE auto splat(T x) {
  return +x;
}
TEGULA_DEVICE Mask splat(Bool x) { return x.bits != 0; }
TEGULA_DEVICE F16 splat(Half x) { return {x.bits}; }
TEGULA_DEVICE BF16 splat(BFloat x) { return {uint32_t{x.bits} << 16}; }

template <class T>
using Register = decltype(splat(T{}));

namespace detail {

template <class A, class B>
constexpr bool kIsSame = false;
template <class A>
constexpr bool kIsSame<A, A> = true;

template <class T>
constexpr bool kIsFloat = kIsSame<T, float> || kIsSame<T, double>;
template <class T>
constexpr bool kIsSigned = T(-1) < T(1);

template <int Bytes>
struct UnsignedOfSize;
template <>
struct UnsignedOfSize<1> {
  using Type = uint8_t;
};
template <>
struct UnsignedOfSize<2> {
  using Type = uint16_t;
};
template <>
struct UnsignedOfSize<4> {
  using Type = uint32_t;
};
template <>
struct UnsignedOfSize<8> {
  using Type = uint64_t;
};

// The unsigned integer as wide as T.
template <class T>
using Bits = typename UnsignedOfSize<sizeof(T)>::Type;

// The same bits as another type of the same size.
template <class To, class From>
TEGULA_DEVICE To as(From x) {
  static_assert(sizeof(To) == sizeof(From));
  const union {
    From from;
    To to;
  } both{x};
  return both.to;
}

}  // namespace detail
}  // namespace tegula::simt
