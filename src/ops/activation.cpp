#include <numbers>

#include "ops/reduction.h"
#include "ops/rules.h"

namespace tegula {

using namespace ops;

namespace {

Formula leaky(Operands v) { return (v[0] > 0).select(v[0], v[0] * v[1]); }

Formula logistic_divisor(const Formula& negated) { return negated.apply(Primitive::Exp) + 1; }

/// The sigmoid of `-negated`, from the divisor that the forward has too.
Formula logistic(const Formula& negated) {
  return as_sigmoid(negated.like(1) / logistic_divisor(negated), -negated);
}

constexpr double kGeluCubic = 0.044715;
constexpr double kGeluFactor = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

Formula minus_twice_u(const Formula& t) { return (t + t * t * t * kGeluCubic) * -kGeluFactor; }

std::vector<Formula> tanh_gelu_gradient(const Formula& g, const Formula& /*y*/, Operands x) {
  const Formula& t = x[0];
  const Formula gate = logistic(minus_twice_u(t));
  const Formula bell = gate * (gate.like(1) - gate);
  const Formula growth = (t + t * t * t * (3 * kGeluCubic)) * kGeluFactor;
  return {g * (gate + bell.eq(0).select(bell, bell * growth))};
}

Tensor normalize(std::string_view op, In x, int64_t dim, OptionalDType asked, bool logarithm) {
  return record(op, x.where(), [&] {
    const Reduction rows(x, dim);
    const DType dtype = accepted_dtype(asked.value_or(rows.dtype()), Takes::Floats);
    const Formula elements = rows.input(dtype);
    const Formula shifted = elements - rows.repeat(rows.reduce(Primitive::Maximum, elements));
    const Formula weights = shifted.apply(Primitive::Exp);
    const Formula total = rows.reduce(Primitive::Add, weights);
    const Formula result = logarithm ? shifted - rows.repeat(total.apply(Primitive::Log))
                                     : weights * rows.repeat(total.like(1) / total);
    return rows.elementwise_result(as_softmax(result, elements, rows.dims(), logarithm).to(dtype));
  });
}

}  // namespace

Tensor relu(In x) {
  return elementwise("relu", {x}, Takes::Numbers, [](Operands v) {
    return with_rule(v[0].like(0).apply(Primitive::Maximum, v[0]), v,
                     [](const Formula& g, const Formula& y, Operands /*x*/) {
                       return std::vector{(y <= 0).select(g.like(0), g)};
                     });
  });
}

Tensor leaky_relu(In x, const Scalar& negative_slope) {
  return record("leaky_relu", x.where(), [&] {
    accepted_dtype(promote({x}), Takes::Floats);
    return elementwise("leaky_relu", {x, negative_slope}, Takes::Floats, leaky);
  });
}

Tensor prelu(In x, In weight) {
  return record("prelu", x.where(), [&] {
    accepted_dtype(promote({x}), Takes::Floats);
    if (const Scalar* slope = weight.scalar()) return leaky_relu(x, *slope);
    const TensorState input = traced(x);
    const TensorState slopes = traced(weight);
    const auto message = [&] {
      return text("takes one weight, or one for each entry of dim 1; got ", describe(slopes),
                  " for ", describe(input));
    };
    if (slopes.rank() > 1) reject(ErrorKind::Value, message());
    Sizes shape(input.rank(), 1);
    const Expr count = ir::element_count(slopes.shape);
    if (!trace().decide_equal(count, 1)) {
      trace().require_equal(count, input.rank() > 1 ? input.shape[1] : Expr(1), message);
      shape[1] = make_scalar(ir::ScalarKind::Integer, count);
    }
    return elementwise("prelu", {x, reshape(weight, shape)}, Takes::Floats, leaky);
  });
}

Tensor silu(In x) {
  return elementwise("silu", {x}, Takes::Floats, [](Operands v) {
    return with_rule(v[0] / logistic_divisor(-v[0]), v,
                     [](const Formula& g, const Formula& /*y*/, Operands t) {
                       const Formula gate = logistic(-t[0]);
                       return std::vector{g * gate * (t[0] * (gate.like(1) - gate) + 1)};
                     });
  });
}

Tensor gelu(In x, GeluApproximation approximate) {
  return elementwise("gelu", {x}, Takes::Floats, [&](Operands v) {
    const Formula& t = v[0];
    if (approximate == GeluApproximation::None)
      return t * 0.5 * ((t * (std::numbers::sqrt2 / 2)).apply(Primitive::Erf) + 1);
    // (1 + tanh(u)) / 2 = 1 / (1 + exp(-2u)), which is cheaper and does not cancel below zero.
    return with_rule(t / logistic_divisor(minus_twice_u(t)), v, tanh_gelu_gradient);
  });
}

Tensor softmax(In x, int64_t dim, OptionalDType dtype) {
  return normalize("softmax", x, dim, dtype, false);
}

Tensor log_softmax(In x, int64_t dim, OptionalDType dtype) {
  return normalize("log_softmax", x, dim, dtype, true);
}

}  // namespace tegula
