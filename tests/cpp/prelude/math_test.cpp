// Float functions against long double libm. TEGULA_TEST_SAMPLES sets the number of inputs.
#include <algorithm>
#include <cstdlib>

#include "samples.h"

namespace tegula::simd::testing {
namespace {

// The distance in representable numbers. NaN, infinity and the sign of zero must match exactly.
template <class T>
double ulps_from_rounded(T actual, long double exact) {
  const T rounded = static_cast<T>(exact);
  if (same(actual, rounded)) return 0;
  if (!std::isfinite(actual) || !std::isfinite(rounded) || exact == 0) return INFINITY;
  if (std::signbit(actual) != std::signbit(rounded)) return INFINITY;
  return std::max(bits(actual), bits(rounded)) - std::min(bits(actual), bits(rounded));
}

template <class T>
const Samples<T>& math_samples() {
  const char* count = std::getenv("TEGULA_TEST_SAMPLES");
  static const Samples<T> samples(count ? std::strtol(count, nullptr, 10) / kLanes * kLanes
                                        : 1 << 16);
  return samples;
}

// Annex F fixes the results for these.
template <class T>
bool is_special(T x) {
  return x == 0 || !std::isfinite(x);
}

template <class T>
[[gnu::noinline]] void expect_accurate(const std::string& name, double max_ulps,
                                       RegisterOf<T> (*vector)(RegisterOf<T>, RegisterOf<T>),
                                       long double (*exact)(long double, long double)) {
  const Samples<T>& samples = math_samples<T>();
  double worst = 0;
  std::ostringstream worst_case;
  for (size_t start = 0; start < samples.a.size(); start += kLanes) {
    T actual[kLanes];
    store(actual, vector(load(&samples.a[start]), load(&samples.b[start])));
    for (int lane = 0; lane < kLanes; ++lane) {
      const T a = samples.a[start + lane], b = samples.b[start + lane];
      ASSERT_TRUE(same(actual[lane], first_lane(vector(splat(a), splat(b)))))
          << name << " depends on other lanes at " << std::hexfloat << a << ", " << b;
      double error = ulps_from_rounded(actual[lane], exact(a, b));
      if (error > 0 && is_special(a) && is_special(b)) error = INFINITY;
      if (error <= worst) continue;
      worst = error;
      worst_case.str("");
      worst_case << std::hexfloat << a << ", " << b << " gave " << actual[lane];
    }
  }
  ::testing::Test::RecordProperty(name, std::to_string(worst));
  EXPECT_LE(worst, max_ulps) << name << " of " << worst_case.str();
}

// An even power ignores the base's sign. glibc's x86 powl(-inf, -2^63) is wrongly inf.
long double reference_power(long double base, long double exponent) {
  return std::pow(std::fmod(exponent, 2) == 0 ? std::fabs(base) : base, exponent);
}

#define EXPECT_UNARY(name, max_ulps)                                           \
  expect_accurate<T>(                                                          \
      #name, max_ulps, [](RegisterOf<T> a, RegisterOf<T>) { return name(a); }, \
      [](long double a, long double) { return std::name(a); })
#define EXPECT_BINARY(name, reference)                                       \
  expect_accurate<T>(                                                        \
      #name, 4, [](RegisterOf<T> a, RegisterOf<T> b) { return name(a, b); }, \
      [](long double a, long double b) { return reference(a, b); })

template <class T>
void check_functions() {
  constexpr bool kInline = std::is_same_v<T, float>;
  EXPECT_UNARY(exp, 1);  // Sigmoid adds its own roundings to this.
  EXPECT_UNARY(log, kInline ? 1 : 4);
  EXPECT_UNARY(tanh, kInline ? 3 : 4);
  EXPECT_UNARY(erf, kInline ? 1 : 4);
  EXPECT_UNARY(exp2, 4);
  EXPECT_UNARY(expm1, 4);
  EXPECT_UNARY(log2, 4);
  EXPECT_UNARY(log10, 4);
  EXPECT_UNARY(log1p, 4);
  EXPECT_UNARY(erfc, 4);
  EXPECT_UNARY(sin, 4);
  EXPECT_UNARY(cos, 4);
  EXPECT_UNARY(tan, 4);
  EXPECT_UNARY(asin, 4);
  EXPECT_UNARY(acos, 4);
  EXPECT_UNARY(atan, 4);
  EXPECT_UNARY(sinh, 4);
  EXPECT_UNARY(cosh, 4);
  EXPECT_UNARY(asinh, 4);
  EXPECT_UNARY(acosh, 4);
  EXPECT_UNARY(atanh, 4);
  EXPECT_BINARY(power, reference_power);
  EXPECT_BINARY(atan2, std::atan2);
  EXPECT_BINARY(hypot, std::hypot);
}

TEST(Math, F32) { check_functions<float>(); }
TEST(Math, F64) { check_functions<double>(); }

}  // namespace
}  // namespace tegula::simd::testing
