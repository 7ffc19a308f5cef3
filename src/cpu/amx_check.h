// Holds the prelude's routines for AMX against plain loops.
#pragma once

#include <functional>
#include <random>
#include <vector>

#include "cpu/isa.h"
#include "cpu/prelude/matmul_amx.h"
#include "ir/number.h"

namespace tegula::cpu {

/// The numbers are small and whole, so that any order of the sums gives the same.
template <class T>
class AmxOperand {
 public:
  AmxOperand(int64_t count, std::minstd_rand& random) {
    constexpr DType kFloat = std::is_same_v<T, simd::Half> ? float16 : bfloat16;
    for (int64_t i = 0; i < count; ++i) {
      const auto number = static_cast<int>(random() % 256) - 128;
      if constexpr (std::is_integral_v<T>) {
        values.push_back(elements.emplace_back(static_cast<T>(number)));
      } else {
        elements.push_back(
            {static_cast<uint16_t>(ir::encode(values.emplace_back(number), kFloat))});
      }
    }
  }

  std::vector<T> elements;
  std::vector<int> values;
};

/// A ragged product of As by Bs, with b lying either way, so that each operand goes to each side of
/// the unit.
template <class Unit, class A, class B = A>
bool amx_agrees() {
  using C = std::conditional_t<std::is_integral_v<A>, int32_t, float>;
  constexpr int64_t kRows = 19, kColumns = 83, kDepth = 448;
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed,cert-msc32-c,cert-msc51-cpp)
  const AmxOperand<A> a(kRows * kDepth, random);
  const AmxOperand<B> b(kDepth * kColumns, random);
  std::vector<simd::Square> scratch(
      simd::amx_scratch_bytes<int64_t>(kRows, kColumns, kDepth * sizeof(A)) / sizeof(simd::Square) +
      1);
  Unit amx;
  for (const bool is_transposed : {false, true}) {
    const simd::Matrix<B> right{b.elements.data(), is_transposed ? 1 : kColumns,
                                is_transposed ? kDepth : 1};
    std::vector<C> sums(kRows * kColumns, 1);
    const simd::Product<A, B, C> product{
        kRows, kColumns,    kDepth,   {a.elements.data(), kDepth, 1},
        right, sums.data(), kColumns, true};
    simd::multiply_on(amx, product, reinterpret_cast<char*>(scratch.data()));
    for (int64_t place = 0; place < kRows * kColumns; ++place) {
      int sum = 1;
      for (int64_t k = 0; k < kDepth; ++k)
        sum += a.values[place / kColumns * kDepth + k] *
               b.values[k * right.row_step + place % kColumns * right.column_step];
      if (sums[place] != static_cast<C>(sum)) return false;
    }
  }
  return true;
}

/// Those of `features` whose products agree. Each that does not is named to `warn`.
template <class Unit>
passes::Features checked_amx_features(passes::Features features,
                                      const std::function<void(std::string_view)>& warn) {
  const auto check = [&](std::string_view feature, auto... tests) {
    if (!features.contains(feature) || (tests() && ...)) return;
    features.erase(std::string(feature));
    warn(feature);
  };
  check(kAmxBFloat, amx_agrees<Unit, simd::BFloat>);
  check(kAmxHalf, amx_agrees<Unit, simd::Half>);
  check(kAmxBytes, amx_agrees<Unit, int8_t>, amx_agrees<Unit, int8_t, uint8_t>,
        amx_agrees<Unit, uint8_t, int8_t>, amx_agrees<Unit, uint8_t>);
  return features;
}

}  // namespace tegula::cpu
