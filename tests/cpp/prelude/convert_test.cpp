#include <algorithm>

#include "samples.h"

namespace tegula::simd::testing {
namespace {

template <class To, class From>
To reference_convert(From x) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::isnan(x)) return 0;
    return To(std::clamp<long double>(x, Limits<To>::min(), Limits<To>::max()));
  } else {
    return To(x);
  }
}

template <class T>
void check_conversions_from() {
  EXPECT_EXACT(float, convert<F32>(a), reference_convert<float>(a));
  EXPECT_EXACT(double, convert<F64>(a), reference_convert<double>(a));
  EXPECT_EXACT(int32_t, convert<I32>(a), reference_convert<int32_t>(a));
  EXPECT_EXACT(uint32_t, convert<U32>(a), reference_convert<uint32_t>(a));
  EXPECT_EXACT(int64_t, convert<I64>(a), reference_convert<int64_t>(a));
  EXPECT_EXACT(uint64_t, convert<U64>(a), reference_convert<uint64_t>(a));
}

TEST(Convert, FromF32) { check_conversions_from<float>(); }
TEST(Convert, FromF64) { check_conversions_from<double>(); }
TEST(Convert, FromI32) { check_conversions_from<int32_t>(); }
TEST(Convert, FromU32) { check_conversions_from<uint32_t>(); }
TEST(Convert, FromI64) { check_conversions_from<int64_t>(); }
TEST(Convert, FromU64) { check_conversions_from<uint64_t>(); }

// A 16-bit float format, from its definition.
struct Format {
  int mantissa_bits;

  int top_exponent() const { return 0x7fff >> mantissa_bits; }
  int bias() const { return top_exponent() / 2; }

  float decode(uint16_t code) const {
    const int exponent = (code & 0x7fff) >> mantissa_bits;
    const double fraction = std::ldexp(code % (1 << mantissa_bits), -mantissa_bits);
    double size = std::ldexp(fraction + (exponent > 0), std::max(exponent, 1) - bias());
    if (exponent == top_exponent()) size = fraction == 0 ? INFINITY : NAN;
    return static_cast<float>(code & 0x8000 ? -size : size);
  }

  float round(float x) const {
    if (!std::isfinite(x) || x == 0) return x;
    const double ulp = std::ldexp(1.0, std::max(std::ilogb(x), 1 - bias()) - mantissa_bits);
    const double rounded = std::nearbyint(x / ulp) * ulp;
    return std::ilogb(rounded) > bias() ? std::copysign(INFINITY, x) : static_cast<float>(rounded);
  }
};

template <class T>
void check_sixteen_bit_float(Format format) {
  for (uint32_t code = 0; code < 0x10000; ++code) {
    const float widened = first_lane(convert<F32>(splat(T{uint16_t(code)})));
    ASSERT_TRUE(same(widened, format.decode(code))) << std::hex << code;
  }
  // Every pattern of the bits that f16 keeps, with the rest at and around a tie.
  for (uint32_t low : {0, 1, 0xfff, 0x1000, 0x1001, 0x1fff}) {
    for (uint32_t high = 0; high < 1 << 19; high += kLanes) {
      float inputs[kLanes], round_trips[kLanes];
      T codes[kLanes];
      for (int i = 0; i < kLanes; ++i) inputs[i] = from_bits<float>((high + i) << 13 | low);
      const auto narrowed = convert<RegisterOf<T>>(load(inputs));
      store(codes, narrowed);
      store(round_trips, convert<F32>(narrowed));
      for (int i = 0; i < kLanes; ++i) {
        const float expected = format.round(inputs[i]);
        ASSERT_TRUE(same(format.decode(codes[i].bits), expected) && same(round_trips[i], expected))
            << std::hex << bits(inputs[i]);
      }
    }
  }
}

TEST(Convert, F16) { check_sixteen_bit_float<Half>({10}); }
TEST(Convert, BF16) { check_sixteen_bit_float<BFloat>({7}); }

TEST(Convert, OneLargeIntegerAmongSmallOnesIsRoundedOnceToBF16) {
  for (const int64_t middle : {0, 256, 1 << 24, (1 << 24) + (1 << 16), (1 << 30) + (3 << 22)}) {
    for (int64_t size = middle - 300; size < middle + 300; ++size) {
      for (const int64_t x : {size, -size}) {
        const double ulp = std::ldexp(1.0, std::max(std::ilogb(double(x)), 7) - 7);
        int32_t inputs[kLanes] = {};
        float results[kLanes];
        inputs[size & (kLanes - 1)] = int32_t(x);
        store(results, convert<F32>(convert<BF16>(load(inputs))));
        ASSERT_EQ(results[size & (kLanes - 1)], std::nearbyint(double(x) / ulp) * ulp) << x;
      }
    }
  }
}

TEST(Convert, Wrap) {
  using T = int32_t;
  EXPECT_EXACT(T, wrap<int8_t>(a), int8_t(a));
  EXPECT_EXACT(T, wrap<uint8_t>(a), uint8_t(a));
  EXPECT_EXACT(T, wrap<int16_t>(a), int16_t(a));
  EXPECT_EXACT(T, wrap<uint16_t>(a), uint16_t(a));
}

float reference_round_clamp(float x, float low, float high) {
  return std::isnan(x) ? 0 : std::clamp(std::nearbyint(x), low, high);
}

TEST(Convert, RoundClamp) {
  using T = float;
  EXPECT_EXACT(int32_t, round_clamp(a, -128, 127), reference_round_clamp(a, -128, 127));
  EXPECT_EXACT(int32_t, round_clamp(a, 0, 65535), reference_round_clamp(a, 0, 65535));
}

TEST(Bitcast, ThirtyTwoBits) {
  using T = int32_t;
  EXPECT_EXACT(float, bitcast<F32>(a), std::bit_cast<float>(a));
  EXPECT_EXACT(uint32_t, bitcast<U32>(bitcast<F32>(a)), a);
  EXPECT_EXACT(T, bitcast<I32>(bitcast<F16>(a)), a & 0xffff);
  EXPECT_EXACT(T, bitcast<I32>(bitcast<BF16>(a)), a & 0xffff);
  EXPECT_EXACT(T, bitcast<I32>(convert<F32>(bitcast<BF16>(a))), a << 16);
}

TEST(Bitcast, SixtyFourBits) {
  using T = int64_t;
  EXPECT_EXACT(double, bitcast<F64>(a), std::bit_cast<double>(a));
  EXPECT_EXACT(uint64_t, bitcast<U64>(bitcast<F64>(a)), a);
}

}  // namespace
}  // namespace tegula::simd::testing
