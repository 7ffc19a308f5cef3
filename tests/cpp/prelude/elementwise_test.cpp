#include <numeric>

#include "samples.h"

namespace tegula::simd::testing {
namespace {

template <class T>
void check_lane_moves() {
  T values[kLanes], moved[kLanes];
  std::iota(values, values + kLanes, T(5));
  EXPECT_EQ(first_lane(load(values)), T(5));
  const auto check = [&]<int Distance>() {
    store(moved, swap_lanes<Distance>(load(values)));
    for (int i = 0; i < kLanes; ++i) EXPECT_EQ(moved[i], values[i ^ Distance]);
  };
  check.template operator()<1>();
  check.template operator()<2>();
  check.template operator()<kLanes / 4>();
  check.template operator()<kLanes / 2>();
}

template <class T>
void check_common() {
  EXPECT_EXACT(Bool, eq(a, b), a == b);
  EXPECT_EXACT(Bool, ne(a, b), a != b);
  EXPECT_EXACT(Bool, lt(a, b), a < b);
  EXPECT_EXACT(Bool, le(a, b), a <= b);
  EXPECT_EXACT(T, select(le(a, b), a, b), a <= b ? a : b);
  EXPECT_EXACT(T, maximum(a, b), a > b || a != a ? a : b);
  EXPECT_EXACT(T, minimum(a, b), a < b || a != a ? a : b);
  check_lane_moves<T>();
}

template <class T>
void check_floats() {
  check_common<T>();
  EXPECT_EXACT(T, add(a, b), a + b);
  EXPECT_EXACT(T, sub(a, b), a - b);
  EXPECT_EXACT(T, mul(a, b), a * b);
  EXPECT_EXACT(T, divide(a, b), a / b);
  EXPECT_EXACT(T, neg(a), -a);
  EXPECT_EXACT(T, abs(a), std::fabs(a));
  EXPECT_EXACT(T, sqrt(a), std::sqrt(a));
  EXPECT_EXACT(T, floor(a), std::floor(a));
  EXPECT_EXACT(T, ceil(a), std::ceil(a));
  EXPECT_EXACT(T, trunc(a), std::trunc(a));
  EXPECT_EXACT(T, rint(a), std::nearbyint(a));
  EXPECT_EXACT(T, copysign(a, b), std::copysign(a, b));
  EXPECT_EXACT(T, fmod(a, b), std::fmod(a, b));
  // The product's rounding error, which would be zero if the operation were not fused.
  EXPECT_EXACT(T, fma(a, b, neg(mul(a, b))), std::fma(a, b, -(a * b)));
}

template <class T>
uint64_t magnitude(T x) {
  return static_cast<uint64_t>(x > 0 ? __int128{x} : -__int128{x});
}

template <class T>
T reference_power(T base, T exponent) {
  if (exponent == 0) return 1;
  if (exponent > 0) {
    const uint64_t root = reference_power<T>(base, exponent / 2);
    return T(root * root * (exponent % 2 ? uint64_t(base) : 1));
  }
  return magnitude(base) != 1 ? 0 : exponent % 2 ? base : 1;
}

template <class T>
void check_integers() {
  constexpr uint64_t kWidth = 8 * sizeof(T);
  check_common<T>();
  EXPECT_EXACT(T, add(a, b), uint64_t(a) + uint64_t(b));
  EXPECT_EXACT(T, sub(a, b), uint64_t(a) - uint64_t(b));
  EXPECT_EXACT(T, mul(a, b), uint64_t(a) * uint64_t(b));
  EXPECT_EXACT(T, neg(a), -uint64_t(a));
  EXPECT_EXACT(T, abs(a), magnitude(a));
  EXPECT_EXACT(T, bit_and(a, b), a & b);
  EXPECT_EXACT(T, bit_or(a, b), a | b);
  EXPECT_EXACT(T, bit_xor(a, b), a ^ b);
  EXPECT_EXACT(T, bit_not(a), ~a);
  EXPECT_EXACT(T, shift_left(a, b), a << uint64_t(b) % kWidth);
  EXPECT_EXACT(T, shift_right(a, b), a >> uint64_t(b) % kWidth);
  EXPECT_EXACT(T, quotient(a, b), b == 0 ? 0 : __int128{a} / b);
  EXPECT_EXACT(T, power(a, b), reference_power(a, b));
  EXPECT_EXACT(T, gcd(a, b), std::gcd(magnitude(a), magnitude(b)));
}

TEST(Elementwise, F32) { check_floats<float>(); }
TEST(Elementwise, F64) { check_floats<double>(); }
TEST(Elementwise, I32) { check_integers<int32_t>(); }
TEST(Elementwise, U32) { check_integers<uint32_t>(); }
TEST(Elementwise, I64) { check_integers<int64_t>(); }
TEST(Elementwise, U64) { check_integers<uint64_t>(); }

TEST(Elementwise, NegAndAbsKeepNanPayloads) {
  using T = uint32_t;
  EXPECT_EXACT(T, bitcast<U32>(neg(bitcast<F32>(a))), a ^ 0x80000000);
  EXPECT_EXACT(T, bitcast<U32>(abs(bitcast<F32>(a))), a & 0x7fffffff);
}

TEST(Elementwise, MaskLogic) {
  using T = int32_t;
  EXPECT_EXACT(Bool, bit_and(lt(a, I32{}), lt(b, I32{})), a < 0 && b < 0);
  EXPECT_EXACT(Bool, bit_or(lt(a, I32{}), lt(b, I32{})), a < 0 || b < 0);
  EXPECT_EXACT(Bool, bit_xor(lt(a, I32{}), lt(b, I32{})), (a < 0) != (b < 0));
  EXPECT_EXACT(Bool, bit_not(lt(a, b)), a >= b);
  EXPECT_EXACT(Bool, select(lt(a, b), lt(a, I32{}), lt(I32{}, b)), a < b ? a < 0 : 0 < b);
}

TEST(Elementwise, SelectsSixteenBitFloats) {
  using T = int32_t;
  EXPECT_EXACT(Half, select(lt(a, b), bitcast<F16>(a), bitcast<F16>(b)), uint16_t(a < b ? a : b));
  EXPECT_EXACT(BFloat, select(lt(a, b), bitcast<BF16>(a), bitcast<BF16>(b)),
               uint16_t(a < b ? a : b));
}

TEST(Lanes, BetweenClampsItsBounds) {
  std::vector<int64_t> bounds = {INT64_MIN, -(1L << 32), 1L << 32, INT64_MAX};
  for (int bound = -1; bound <= kLanes + 1; ++bound) bounds.push_back(bound);
  for (int64_t first : bounds) {
    for (int64_t last : bounds) {
      Bool lanes[kLanes];
      store(lanes, lanes_between(first, last));
      for (int i = 0; i < kLanes; ++i) ASSERT_EQ(lanes[i].bits, first <= i && i < last);
      ASSERT_EQ(any(lanes_between(first, last)), first < last && first < kLanes && last > 0);
    }
  }
  EXPECT_FALSE(any(Mask{}));
}

TEST(Lanes, RampWraps) {
  for (int64_t base : special_values<int64_t>()) {
    for (int64_t step : special_values<int64_t>()) {
      int64_t lanes[kLanes];
      store(lanes, ramp(base, step));
      for (int i = 0; i < kLanes; ++i) ASSERT_EQ(lanes[i], int64_t(base + uint64_t(step) * i));
    }
  }
}

}  // namespace
}  // namespace tegula::simd::testing
