#include "cpu/amx_check.h"

#include <gtest/gtest.h>

#include "cpu/prelude/amx_model.h"

namespace tegula::cpu {
namespace {

/// Takes the left operand of a mixed product of bytes for the signed one.
class MistakenAmx : public simd::AmxModel {
 public:
  template <class L, class R, int Sums, int Left, int Right>
  void multiply_add() {
    if constexpr (std::is_same_v<L, R>) {
      AmxModel::multiply_add<L, R, Sums, Left, Right>();
    } else {
      AmxModel::multiply_add<int8_t, uint8_t, Sums, Left, Right>();
    }
  }
};

TEST(AmxCheck, DropsOnlyWhatDisagreesAndWarnsOfIt) {
  const Features all = {"amx-tile", "amx-bf16", "amx-int8", "amx-fp16"};
  std::vector<std::string> warnings;
  const auto warn = [&](std::string_view feature) { warnings.emplace_back(feature); };
  EXPECT_EQ(checked_amx_features<simd::AmxModel>(all, warn), all);
  EXPECT_EQ(checked_amx_features<MistakenAmx>(all, warn),
            (Features{"amx-tile", "amx-bf16", "amx-fp16"}));
  EXPECT_EQ(warnings, std::vector<std::string>{"amx-int8"});
}

}  // namespace
}  // namespace tegula::cpu
