// Built with fast-math and without inlining, so it only compares bits.
#include <cmath>
#include <cstdio>

#include "ir/number.h"

int main(int count, char** /*arguments*/) {
  using namespace tegula;
  const auto cast = [](ir::Bits bits, DType to) {
    return ir::cast_bits(bits, float32, to, ir::default_rounding(to), false);
  };
  constexpr ir::Bits kNan = 0x7fc00000, kMinusInfinity = 0xff800000, kMinusZero = 0x80000000;
  // This puts broken copies of these functions before the library's.
  const ir::Exact one = count;
  const bool holds[] = {!std::isnan(one) && !std::isinf(one) && std::isfinite(one),
                        ir::is_nan(kNan, float32),
                        cast(kNan, int32) == 0,
                        (cast(kNan, float8_e4m3fn) & 0x7f) == 0x7f,
                        cast(kMinusInfinity, float16) == 0xfc00,
                        cast(kMinusInfinity, float8_e5m2) == 0xfc,
                        cast(kMinusZero, bfloat16) == 0x8000};
  int failures = 0;
  for (const bool& each : holds) {
    if (each) continue;
    std::printf("claim %td is false\n", &each - holds);
    ++failures;
  }
  return failures;
}
