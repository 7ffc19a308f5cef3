#include <thread>

#include "samples.h"

namespace tegula::simd::testing {
namespace {

template <class T>
T number(int value) {
  if constexpr (std::is_class_v<T>) {
    T result;
    store_first(&result, convert<RegisterOf<T>>(splat(float(value))));
    return result;
  } else {
    return T(value);
  }
}

template <class By, class T>
T updated(T element, T lane) {
  atomic_update<By>(&element, 1, splat(lane), 1);
  return element;
}

template <class T>
bool updates_only_its_element() {
  T x[] = {number<T>(1), number<T>(2), number<T>(3), number<T>(4)};
  atomic_update<by_add>(x + 2, -2, splat(number<T>(5)), 2);
  return bits(x[0]) == bits(number<T>(6)) && bits(x[1]) == bits(number<T>(2)) &&
         bits(x[2]) == bits(number<T>(8)) && bits(x[3]) == bits(number<T>(4)) &&
         bits(updated<by_maximum>(x[0], x[1])) == bits(x[0]) &&
         bits(updated<by_minimum>(x[0], x[1])) == bits(x[1]);
}

template <class... T>
void expect_updates() {
  for (bool works : {updates_only_its_element<T>()...}) EXPECT_TRUE(works);
}

TEST(Atomic, UpdatesEveryType) {
  expect_updates<int8_t, uint8_t, int16_t, uint16_t, int32_t, uint32_t, int64_t, uint64_t, Half,
                 BFloat, float, double>();
}

TEST(Atomic, WrapsRoundsAndPropagatesNaN) {
  EXPECT_EQ((updated<by_add, int8_t>(127, 1)), -128);
  EXPECT_EQ((updated<by_maximum, int8_t>(-1, 1)), 1);
  EXPECT_EQ((updated<by_maximum, uint32_t>(~0u, 1)), ~0u);
  EXPECT_EQ(bits(updated<by_add>(number<BFloat>(256), number<BFloat>(3))),
            bits(number<BFloat>(260)));
  EXPECT_TRUE(std::isnan(updated<by_maximum>(1.0f, Limits<float>::quiet_NaN())));
  EXPECT_TRUE(std::isnan(updated<by_minimum>(Limits<double>::quiet_NaN(), 1.0)));
}

TEST(Atomic, ThreadsLoseNoUpdate) {
  constexpr int kRounds = 50000;
  float total = 0;
  const auto count = [&] {
    for (int round = 0; round < kRounds; ++round) {
      atomic_scatter<by_add, float>(splat(1.0f), kLanes,
                                    [&](int64_t lane) { return lane % 2 ? &total : nullptr; });
    }
  };
  std::thread other(count);
  count();
  other.join();
  EXPECT_EQ(total, kRounds * kLanes);
}

}  // namespace
}  // namespace tegula::simd::testing
