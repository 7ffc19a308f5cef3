// Seeded inputs, and a driver that compares a vector function with a scalar one.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>
#include <sstream>
#include <type_traits>
#include <vector>

#include "cpu/prelude/prelude.h"

namespace tegula::simd::testing {

template <class T>
using Limits = std::numeric_limits<T>;

template <class T>
using RegisterOf = decltype(splat(T{}));

template <class T>
uint64_t bits(T value) {
  uint64_t result = 0;
  std::memcpy(&result, &value, sizeof value);
  return result;
}

template <class T>
T from_bits(uint64_t pattern) {
  T value;
  std::memcpy(&value, &pattern, sizeof value);
  return value;
}

template <class T>
std::vector<T> special_values() {
  if constexpr (std::is_floating_point_v<T>) {
    std::vector<T> values;
    for (T size : {T(0),
                   Limits<T>::denorm_min(),
                   Limits<T>::min(),
                   Limits<T>::epsilon(),
                   T(0.5),
                   std::nextafter(T(1), T(0)),
                   T(1),
                   T(1.5),
                   T(2),
                   T(2.5),
                   T(3),
                   T(0x1p23) + 1,
                   T(0x1p31),
                   T(0x1p32),
                   T(0x1p52) + 1,
                   T(0x1p63),
                   T(0x1p64),
                   Limits<T>::max(),
                   Limits<T>::infinity(),
                   Limits<T>::quiet_NaN()}) {
      values.insert(values.end(), {size, -size});
    }
    return values;
  } else {
    return {0,
            1,
            2,
            3,
            6,
            31,
            32,
            63,
            64,
            T(-1),
            T(-2),
            T(-3),
            Limits<T>::min(),
            Limits<T>::min() + 1,
            Limits<T>::max(),
            Limits<T>::max() - 1};
  }
}

// Mixes raw bit patterns with what they would rarely hit: moderate sizes, ties, values near 1,
// subnormals and multiples of pi / 2.
template <class T>
T random_value(std::mt19937_64& random) {
  if constexpr (std::is_floating_point_v<T>) {
    const double unit = static_cast<double>(static_cast<int64_t>(random())) * 0x1p-63;
    switch (random() % 7) {
      case 0: return T(std::ldexp(unit, static_cast<int>(random() % 12)));
      case 1: return T(std::ldexp(unit, static_cast<int>(random() % 140) - 70));
      case 2: return T(std::round(unit * 600) / 2);
      case 3: return T(1 + std::ldexp(unit, -static_cast<int>(random() % Limits<T>::digits)));
      case 4: return T(unit) * Limits<T>::min();
      case 5: return T(std::round(std::ldexp(unit, static_cast<int>(random() % 32))) * M_PI_2);
      default: {
        const T value = from_bits<T>(random());
        return std::isnan(value) ? Limits<T>::quiet_NaN() : value;  // Annex F omits signalling NaN.
      }
    }
  } else {
    const uint64_t pattern = random();
    uint64_t size = pattern >> random() % 64;
    // A tie between two floats, give or take one: rounding twice gets these wrong.
    if (random() % 4 == 0) size = ((pattern >> 39 | 0x1000001) << random() % 40) + random() % 3 - 1;
    return T(random() % 2 ? size : -size);
  }
}

// Every pair of special values, then random ones. The length is a multiple of kLanes.
template <class T>
struct Samples {
  explicit Samples(size_t count = 8192) {
    const std::vector<T> specials = special_values<T>();
    for (T first : specials) {
      a.insert(a.end(), specials.size(), first);
      b.insert(b.end(), specials.begin(), specials.end());
    }
    std::mt19937_64 random(1);
    while (a.size() < count) {
      a.push_back(random_value<T>(random));
      b.push_back(random_value<T>(random));
    }
  }

  std::vector<T> a, b;
};

// The same bits, or both NaN.
template <class T>
bool same(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a) && std::isnan(b)) return true;
  }
  return bits(a) == bits(b);
}

template <class T, class Result>
[[gnu::noinline]] void expect_exact(const char* name,
                                    RegisterOf<Result> (*vector)(RegisterOf<T>, RegisterOf<T>),
                                    Result (*scalar)(T, T)) {
  static const Samples<T> samples;
  for (size_t start = 0; start < samples.a.size(); start += kLanes) {
    Result actual[kLanes];
    store(actual, vector(load(&samples.a[start]), load(&samples.b[start])));
    for (int lane = 0; lane < kLanes; ++lane) {
      const T a = samples.a[start + lane], b = samples.b[start + lane];
      ASSERT_TRUE(same(actual[lane], scalar(a, b)))
          << name << std::hex << " of bits " << bits(a) << ", " << bits(b) << " gave "
          << bits(actual[lane]) << ", not " << bits(scalar(a, b));
    }
  }
}

// A cast that also makes Bool, Half and BFloat from their bits.
template <class Result, class Value>
Result make(Value value) {
  if constexpr (std::is_class_v<Result>) {
    return Result{value};
  } else {
    return static_cast<Result>(value);
  }
}

// Both expressions may use `a` and `b`, whose element type is the enclosing `T`.
#define EXPECT_EXACT(Result, vector, scalar)                                                     \
  expect_exact<T, Result>(                                                                       \
      #vector,                                                                                   \
      []([[maybe_unused]] RegisterOf<T> a, [[maybe_unused]] RegisterOf<T> b) { return vector; }, \
      []([[maybe_unused]] T a, [[maybe_unused]] T b) { return make<Result>(scalar); })

}  // namespace tegula::simd::testing
