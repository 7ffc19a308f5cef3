#include <cmath>

#include "ops/elementwise.h"
#include "ops/precision.h"
#include "ops/rules.h"

namespace tegula {

using namespace ops;

namespace {

Tensor function(std::string_view op, In x, Primitive primitive) {
  return elementwise(op, {x}, Takes::AsFloats, primitive);
}

Tensor function(std::string_view op, In x, Precision precision, Primitive high, Primitive fast) {
  return elementwise(op, {x}, Takes::AsFloats, [&](Operands v) {
    return v[0].apply(is_fast(v[0], precision) ? fast : high);
  });
}

Tensor to_whole_number(std::string_view op, In x, Primitive primitive) {
  return elementwise(op, {x}, Takes::Numbers, [&](Operands v) {
    return is_float(v[0].dtype()) ? v[0].apply(primitive) : v[0];
  });
}

}  // namespace

Tensor exp(In x, Precision precision) {
  return elementwise("exp", {x}, Takes::AsFloats,
                     [&](Operands v) { return exponential(v[0], precision); });
}

Tensor exp2(In x, Precision precision) {
  return function("exp2", x, precision, Primitive::Exp2, Primitive::FastExp2);
}

Tensor sqrt(In x, Precision precision) {
  return function("sqrt", x, precision, Primitive::Sqrt, Primitive::FastSqrt);
}

Tensor expm1(In x, Precision) { return function("expm1", x, Primitive::Expm1); }
Tensor log(In x, Precision) { return function("log", x, Primitive::Log); }
Tensor log2(In x, Precision) { return function("log2", x, Primitive::Log2); }
Tensor log10(In x, Precision) { return function("log10", x, Primitive::Log10); }
Tensor log1p(In x, Precision) { return function("log1p", x, Primitive::Log1p); }
Tensor erf(In x, Precision) { return function("erf", x, Primitive::Erf); }
Tensor erfc(In x, Precision) { return function("erfc", x, Primitive::Erfc); }
Tensor sin(In x, Precision) { return function("sin", x, Primitive::Sin); }
Tensor cos(In x, Precision) { return function("cos", x, Primitive::Cos); }
Tensor tan(In x, Precision) { return function("tan", x, Primitive::Tan); }
Tensor asin(In x, Precision) { return function("asin", x, Primitive::Asin); }
Tensor acos(In x, Precision) { return function("acos", x, Primitive::Acos); }
Tensor atan(In x, Precision) { return function("atan", x, Primitive::Atan); }
Tensor sinh(In x, Precision) { return function("sinh", x, Primitive::Sinh); }
Tensor cosh(In x, Precision) { return function("cosh", x, Primitive::Cosh); }
Tensor tanh(In x, Precision) { return function("tanh", x, Primitive::Tanh); }
Tensor asinh(In x, Precision) { return function("asinh", x, Primitive::Asinh); }
Tensor acosh(In x, Precision) { return function("acosh", x, Primitive::Acosh); }
Tensor atanh(In x, Precision) { return function("atanh", x, Primitive::Atanh); }

Tensor reciprocal(In x, Precision precision) {
  return elementwise("reciprocal", {x}, Takes::AsFloats,
                     [&](Operands v) { return ratio(v[0].like(1), v[0], precision); });
}

Tensor rsqrt(In x, Precision precision) {
  return elementwise("rsqrt", {x}, Takes::AsFloats, [&](Operands v) {
    const Formula result = is_fast(v[0], precision) ? v[0].apply(Primitive::FastRsqrt)
                                                    : v[0].like(1) / v[0].apply(Primitive::Sqrt);
    return with_rule(result, v, [](const Formula& g, const Formula& y, Operands /*x*/) {
      return std::vector{g * y * y * y * -0.5};
    });
  });
}

Tensor sigmoid(In x, Precision precision) {
  return elementwise("sigmoid", {x}, Takes::AsFloats, [&](Operands v) {
    // 1 / (1 + exp(-x)) would overflow to 0 where the true result is still a subnormal.
    const Formula small = exponential(-v[0].abs(), precision);
    return as_sigmoid(ratio((v[0] < 0).select(small, 1), small + 1, precision), v[0]);
  });
}

Tensor abs(In x) { return elementwise("abs", {x}, Takes::Numbers, Primitive::Abs); }
Tensor neg(In x) { return elementwise("neg", {x}, Takes::Numbers, Primitive::Neg); }
Tensor ceil(In x) { return to_whole_number("ceil", x, Primitive::Ceil); }
Tensor floor(In x) { return to_whole_number("floor", x, Primitive::Floor); }
Tensor trunc(In x) { return to_whole_number("trunc", x, Primitive::Trunc); }
Tensor bitwise_not(In x) { return elementwise("bitwise_not", {x}, Takes::Bits, Primitive::BitNot); }

Tensor round(In x, int64_t decimals) {
  if (decimals == 0) return to_whole_number("round", x, Primitive::Rint);
  return elementwise("round", {x}, Takes::Floats, [&](Operands v) {
    const double scale = std::pow(10.0, std::fabs(static_cast<double>(decimals)));
    return decimals > 0 ? (v[0] * scale).apply(Primitive::Rint) / scale
                        : (v[0] / scale).apply(Primitive::Rint) * scale;
  });
}

Tensor square(In x) {
  return record("square", x.where(), [&] {
    const Operand base = promote({x}) == bool_ ? cast(x, int64) : x;
    return mul(base, base);
  });
}

Tensor sign(In x) {
  return elementwise("sign", {x}, Takes::Anything,
                     [](Operands v) { return as_steps(sign_of(v[0]), v); });
}

Tensor signbit(In x) {
  return record("signbit", x.where(), [&] {
    const DType dtype = accepted_dtype(promote({x}), Takes::Anything);
    return lt(is_float(dtype) ? bitcast(x, ir::integer_dtype(itemsize(dtype), true)) : x, 0);
  });
}

Tensor isnan(In x) {
  return elementwise("isnan", {x}, Takes::AsFloats, [](Operands v) { return v[0].is_nan(); });
}

Tensor isinf(In x) {
  return elementwise("isinf", {x}, Takes::AsFloats,
                     [](Operands v) { return v[0].abs().eq(HUGE_VAL); });
}

Tensor isfinite(In x) {
  return elementwise("isfinite", {x}, Takes::AsFloats,
                     [](Operands v) { return v[0].abs() < HUGE_VAL; });
}

}  // namespace tegula
