// No floating-point setting of the caller's changes a result, and the caller keeps its settings.
// The expected values are constants, which the compiler works out with the default settings.
#include <bit>
#include <cfenv>
#include <cmath>
#include <limits>

#include "sandbox.h"
#include "support/files.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

struct FloatSetting {
  const char* name;
  void (*choose)();
};

void PrintTo(const FloatSetting& setting, std::ostream* out) { *out << setting.name; }

const FloatSetting kSettings[] = {
    {"upward", [] { std::fesetround(FE_UPWARD); }},
    {"downward", [] { std::fesetround(FE_DOWNWARD); }},
    {"flushing", sandbox::flush_subnormals},
    {"trapping", [] { feenableexcept(FE_ALL_EXCEPT); }},
#if defined(__x86_64__)
    {"short_long_doubles",
     [] {
       const uint16_t single_precision = 0x7f;
       asm volatile("fldcw %0" : : "m"(single_precision));
     }},
#endif
};

constexpr float kTiny = 1e-40F;
constexpr int64_t kOdd = (int64_t{1} << 53) + 1;

/// Comparing floats would depend on the setting.
template <typename T>
std::string bits_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string bits_of(const Tensor& tensor) {
  return {tensor.array().data_as<char>(), static_cast<size_t>(itemsize(tensor.dtype()))};
}

class FloatSettings : public testing::TestWithParam<FloatSetting> {
 protected:
  static void under_setting(const std::function<void()>& action) {
    sandbox::in_child([&] {
      std::feclearexcept(FE_ALL_EXCEPT);
      GetParam().choose();
      femode_t before{}, after{};
      fegetmode(&before);
      action();
      fegetmode(&after);
#if defined(__x86_64__)
      EXPECT_EQ(after.__control_word, before.__control_word);
      EXPECT_EQ(after.__mxcsr & ~0x3f, before.__mxcsr & ~0x3f);
#endif
      // A flag that was left raised would trap here.
      volatile long double one = 1;
      one = one + one;
    });
  }

  std::vector<float> data = {3, 3};
  const Array x{data.data(), float32, {2}};
};

TEST_P(FloatSettings, Scalars) {
  under_setting([] {
    constexpr double kThird = 1.0 / 3, kTenth = 0.1L, kSmall = 1e-300 * 1e-20, kRounded = kOdd;
    constexpr double kWidened = kTiny;
    const volatile float tiny = kTiny;
    const volatile long double tenth = 0.1L;
    EXPECT_EQ(bits_of((Scalar(1) / 3).as_double()), bits_of(kThird));
    EXPECT_EQ(bits_of((Scalar(-1) / 3).as_double()), bits_of(-kThird));
    EXPECT_EQ(bits_of((Scalar(1e-300) * 1e-20).as_double()), bits_of(kSmall));
    EXPECT_EQ(bits_of((Scalar(1e300) * 1e300).as_double()), bits_of(HUGE_VAL));
    EXPECT_EQ(bits_of(Scalar(kOdd).as_double()), bits_of(kRounded));
    EXPECT_EQ(bits_of(Scalar(tiny).as_double()), bits_of(kWidened));
    EXPECT_EQ(bits_of(Scalar(tenth).as_double()), bits_of(kTenth));
    EXPECT_TRUE(Scalar(kSmall) > 0);
  });
}

TEST_P(FloatSettings, ConstantsKernelsAndTheCalculator) {
  under_setting([&] {
    const Function function = jit([](const Tensor& x, const Scalar& divisor) {
      return std::vector{x * 0.7,
                         x * 0.1,
                         x * kTiny,
                         cast(x, float64) * (1 / divisor),
                         cast(x - 0.5, int32, Rounding::NearestEven),
                         cast(x * 0.1, bfloat16),
                         cast(x, float64) * 0 + kOdd,
                         log(x - 3),
                         ne(sqrt(-x), sqrt(-x))};
    });
    constexpr float kProducts[] = {3 * 0.7F, 3 * 0.1F, 3 * kTiny};
    constexpr double kScaled = 3 * (1 / 10.0), kRounded = kOdd;
    const std::vector<std::string> expected = {bits_of(kProducts[0]),
                                               bits_of(kProducts[1]),
                                               bits_of(kProducts[2]),
                                               bits_of(kScaled),
                                               bits_of(2),
                                               bits_of(uint16_t{0x3e9a}),
                                               bits_of(kRounded),
                                               bits_of(-HUGE_VALF),
                                               bits_of(true)};
    for (const std::vector<Tensor>& results : {function(x, 10.0), function.reference(x, 10.0)}) {
      for (size_t i = 0; i < expected.size(); ++i) EXPECT_EQ(bits_of(results[i]), expected[i]) << i;
    }
    function.verify(x, 10.0);
    EXPECT_EQ(bits_of(x * kTiny), expected[2]);
  });
}

TEST_P(FloatSettings, PrintsAndReports) {
  const sandbox::Folder folder;
  under_setting([&] {
    const Function function =
        jit([](const Tensor& x) { print_if(true, "{} {}", {x * kTiny, x * 0.5}); });
    testing::internal::CaptureStdout();
    function(x);
    EXPECT_EQ(testing::internal::GetCapturedStdout(), "[2.99998e-40, 2.99998e-40] [1.5, 1.5]\n");
    function.compile(x).report(folder.path + "/report.html");
  });
  EXPECT_NE(read_file(folder.path + "/report.html").value().find("9.99994610111476e-41"),
            std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(Each, FloatSettings, testing::ValuesIn(kSettings),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tegula
