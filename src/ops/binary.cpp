#include <bit>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/precision.h"
#include "ops/rules.h"

namespace tegula {

using namespace ops;

namespace {

std::optional<double> constant_of(const Operand& operand) {
  const Scalar* scalar = operand.scalar();
  if (scalar == nullptr || !scalar->is_constant() || scalar->state().beyond_int64)
    return std::nullopt;
  return scalar->as_double();
}

Tensor add_scaled(std::string_view op, In x, In y, const Scalar& alpha, bool subtract) {
  const Takes takes = subtract ? Takes::Numbers : Takes::Anything;
  if (!alpha.is_float() && constant_of(alpha) == 1) {
    return elementwise(op, {x, y}, takes, subtract ? Primitive::Sub : Primitive::Add);
  }
  return elementwise(op, {x, y}, takes, [&](Operands v) {
    const DType wide = v[0].dtype();
    if (alpha.is_float() && !is_float(wide)) {
      reject(ErrorKind::Type, "alpha must be an integer when the operands are ", promote({x, y}));
    }
    const Formula given = formula(scalar_value(alpha, v[0].value()->shape, wide, promote({x, y})));
    const Formula factor = subtract ? -given : given;
    return is_float(wide) ? factor.fma(v[1], v[0]) : v[0] + factor * v[1];
  });
}

/// Division toward zero, for integers and floats.
struct Truncated {
  Formula quotient;  ///< for floats only nearly a whole number
  Formula rest;      ///< has the sign of the dividend
  /// The true quotient is negative and not whole, so flooring it differs from truncating it.
  Formula rounded_up;
};

Truncated divide_toward_zero(const Formula& x, const Formula& y, In divisor) {
  const auto with = [&](const Formula& quotient, const Formula& rest) {
    return Truncated{quotient, rest, rest.ne(0) & ((rest < 0) ^ (y < 0))};
  };
  if (is_float(x.dtype())) {
    const Formula rest = x.apply(Primitive::Fmod, y);
    return with((x - rest) / y, rest);
  }
  const std::string message = "integer division by zero";
  if (constant_of(divisor) == 0) reject(ErrorKind::ZeroDivision, message);
  builder().add({.op = ir::Op::Check,
                 .shape = y.value()->shape,
                 .operands = {y.ne(0).value()},
                 .fault = {ErrorKind::ZeroDivision, message}});
  const Formula quotient = x.apply(Primitive::Quotient, y);
  return with(quotient, x - quotient * y);
}

/// Exponents with a few exact steps in place of a library call. Each stays within 2 ULP.
std::optional<Formula> small_power(const Formula& x, double exponent) {
  if (exponent == 0) return as_steps(x.like(1), {x});
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (!is_float(x.dtype())) return std::nullopt;
  if (exponent == -1) return x.like(1) / x;
  if (std::fabs(exponent) != 0.5) return std::nullopt;
  // Unlike sqrt, pow gives +0 for -0 and +inf for -inf.
  const Formula root = x.eq(-HUGE_VAL).select(-x, x).apply(Primitive::Sqrt).abs();
  return with_rule(exponent > 0 ? root : x.like(1) / root, {x},
                   [exponent](const Formula& g, const Formula& y, Operands /*x*/) {
                     return std::vector{exponent > 0 ? g * 0.5 / y : g * (y * y * y * -0.5)};
                   });
}

/// An input at a bound that is a number gets nothing. Bounds that are tensors share with it.
std::vector<Formula> clamp_gradients(const Formula& g, Operands v, bool has_min, bool has_max,
                                     bool shares) {
  const Formula &x = v[0], &low = v[1], &high = v.back();
  const Formula always = formula(builder().constant(bool_, x.value()->shape, 1));
  const Formula is_inside = (has_min ? x > low : always) & (has_max ? x < high : always);
  if (!shares) return {is_inside.select(g, 0)};
  const Formula is_open = has_min && has_max ? low < high : always;
  const Formula is_crossed = has_min && has_max ? high < low : ~always;
  const auto tie = [&](const Formula& bound) { return (is_open & x.eq(bound)).select(g * 0.5, 0); };
  const Formula at_bounds = is_open.select((x.eq(low) | x.eq(high)).select(g * 0.5, 0),
                                           (x.eq(low) & x.eq(high)).select(g, 0));
  std::vector gradients = {is_inside.select(g, at_bounds)};
  if (has_min) gradients.push_back(((x < low) & ~is_crossed).select(g, tie(low)));
  if (has_max) gradients.push_back(((x > high) | is_crossed).select(g, tie(high)));
  return gradients;
}

Tensor shift(std::string_view op, In x, In y, Primitive primitive) {
  return elementwise(op, {x, y}, Takes::Integers, [&](Operands v) {
    const DType dtype = promote({x, y});
    const Formula in_range = (v[1] >= 0) & (v[1] < ir::bit_width(dtype));
    const bool fills_with_sign = primitive == Primitive::ShiftRight && !is_unsigned(dtype);
    const Formula beyond =
        fills_with_sign ? v[0].apply(primitive, ir::bit_width(dtype) - 1) : v[0].like(0);
    return in_range.select(v[0].apply(primitive, v[1]), beyond);
  });
}

}  // namespace

Tensor add(In x, In y, const Scalar& alpha) { return add_scaled("add", x, y, alpha, false); }
Tensor sub(In x, In y, const Scalar& alpha) { return add_scaled("sub", x, y, alpha, true); }
Tensor mul(In x, In y) { return elementwise("mul", {x, y}, Takes::Anything, Primitive::Mul); }

Tensor div(In x, In y, Precision precision) {
  return elementwise("div", {x, y}, Takes::AsFloats,
                     [&](Operands v) { return ratio(v[0], v[1], precision); });
}

Tensor floor_divide(In x, In y) {
  return elementwise("floor_divide", {x, y}, Takes::Numbers, [&](Operands v) {
    const Truncated parts = divide_toward_zero(v[0], v[1], y);
    const Formula quotient = parts.rounded_up.select(parts.quotient - 1, parts.quotient);
    if (!is_float(quotient.dtype())) return quotient;
    // Python's steps: snap to the nearest whole number, and give a zero the true quotient's sign.
    const Formula below = quotient.apply(Primitive::Floor);
    const Formula whole = (quotient - below > 0.5).select(below + 1, below);
    const Formula plain = v[0] / v[1];
    const Formula zero = plain.like(0).apply(Primitive::Copysign, plain);
    return as_steps(v[1].eq(0).select(plain, quotient.eq(0).select(zero, whole)), v);
  });
}

Tensor ceil_div(In x, In y) {
  return elementwise("ceil_div", {x, y}, Takes::Integers, [&](Operands v) {
    const Truncated parts = divide_toward_zero(v[0], v[1], y);
    return (parts.rest.ne(0) & ~parts.rounded_up).select(parts.quotient + 1, parts.quotient);
  });
}

Tensor fmod(In x, In y, Precision) {
  return elementwise("fmod", {x, y}, Takes::Numbers,
                     [&](Operands v) { return divide_toward_zero(v[0], v[1], y).rest; });
}

Tensor remainder(In x, In y, Precision) {
  return elementwise("remainder", {x, y}, Takes::Numbers, [&](Operands v) {
    const Truncated parts = divide_toward_zero(v[0], v[1], y);
    const Formula rest = parts.rounded_up.select(parts.rest + v[1], parts.rest);
    if (!is_float(rest.dtype())) return rest;
    return with_rule(rest.apply(Primitive::Copysign, v[1]), v,
                     [](const Formula& g, const Formula& left, Operands t) {
                       return std::vector{g, g * ((left - t[0]) / t[1]).apply(Primitive::Rint)};
                     });
  });
}

Tensor pow(In x, In y, Precision) {
  return elementwise("pow", {x, y}, Takes::Numbers, [&](Operands v) {
    if (const std::optional<double> exponent = constant_of(y)) {
      if (const std::optional<Formula> result = small_power(v[0], *exponent)) return *result;
    }
    return v[0].apply(is_float(v[0].dtype()) ? Primitive::Power : Primitive::IntegerPower, v[1]);
  });
}

Tensor atan2(In y, In x, Precision) {
  return elementwise("atan2", {y, x}, Takes::AsFloats, Primitive::Atan2);
}

Tensor hypot(In x, In y, Precision) {
  return elementwise("hypot", {x, y}, Takes::AsFloats, Primitive::Hypot);
}

Tensor exp_diff(In x, In y, Precision precision) {
  return elementwise("exp_diff", {x, y}, Takes::AsFloats,
                     [&](Operands v) { return exponential(v[0] - v[1], precision); });
}

Tensor maximum(In x, In y) {
  return elementwise("maximum", {x, y}, Takes::Anything, Primitive::Maximum);
}
Tensor minimum(In x, In y) {
  return elementwise("minimum", {x, y}, Takes::Anything, Primitive::Minimum);
}

Tensor clamp(In x, const std::optional<Operand>& min, const std::optional<Operand>& max) {
  std::vector<Operand> operands = {x};
  if (min) operands.push_back(*min);
  if (max) operands.push_back(*max);
  const bool shares = (min && min->tensor() != nullptr) || (max && max->tensor() != nullptr);
  return elementwise("clamp", operands, Takes::Anything, [&](Operands v) {
    if (!min && !max) reject(ErrorKind::Value, "needs min, max or both");
    const Formula raised = min ? v[0].apply(Primitive::Maximum, v[1]) : v[0];
    return with_rule(max ? raised.apply(Primitive::Minimum, v.back()) : raised, v,
                     [low = min.has_value(), high = max.has_value(), shares](
                         const Formula& g, const Formula& /*y*/, Operands t) {
                       return clamp_gradients(g, t, low, high, shares);
                     });
  });
}

Tensor copysign(In x, In y) {
  return elementwise("copysign", {x, y}, Takes::AsFloats, Primitive::Copysign);
}
Tensor gcd(In x, In y) { return elementwise("gcd", {x, y}, Takes::Integers, Primitive::Gcd); }
Tensor bitwise_and(In x, In y) {
  return elementwise("bitwise_and", {x, y}, Takes::Bits, Primitive::BitAnd);
}
Tensor bitwise_or(In x, In y) {
  return elementwise("bitwise_or", {x, y}, Takes::Bits, Primitive::BitOr);
}
Tensor bitwise_xor(In x, In y) {
  return elementwise("bitwise_xor", {x, y}, Takes::Bits, Primitive::BitXor);
}
Tensor bitwise_left_shift(In x, In y) {
  return shift("bitwise_left_shift", x, y, Primitive::ShiftLeft);
}
Tensor bitwise_right_shift(In x, In y) {
  return shift("bitwise_right_shift", x, y, Primitive::ShiftRight);
}

}  // namespace tegula
