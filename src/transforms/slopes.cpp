#include "transforms/slopes.h"

#include <cmath>
#include <numbers>

#include "ops/combiners.h"
#include "ops/indexed.h"
#include "ops/recurrences.h"
#include "ops/rules.h"

namespace tegula::transforms {

using namespace ops;
using ir::Node;

namespace {

Formula of_unary(Primitive primitive, const Formula& g, const Formula& x, const Formula& y) {
  using enum Primitive;
  using std::numbers::ln10;
  using std::numbers::ln2;
  const auto one = [&] { return x.like(1); };
  const auto bell = [&] { return (-(x * x)).apply(Exp) * (2 * std::numbers::inv_sqrtpi); };
  switch (primitive) {
    case Neg: return -g;
    case Abs: return g * sign_of(x);
    case Sqrt:
    case FastSqrt: return g / (y * 2);
    case FastRsqrt: return g * y * y * y * -0.5;
    case Floor:
    case Ceil:
    case Trunc:
    case Rint: return flat_gradient(g);
    case Exp: return g * y;
    case Exp2:
    case FastExp2: return g * (y * ln2);
    case Expm1: return g * (y + 1);
    case Log: return g / x;
    case Log2: return g / (x * ln2);
    case Log10: return g / (x * ln10);
    case Log1p: return g / (x + 1);
    case Erf: return g * bell();
    case Erfc: return -(g * bell());
    case Sin: return g * x.apply(Cos);
    case Cos: return -(g * x.apply(Sin));
    case Tan: return g * (y * y + 1);
    case Asin: return g / ((one() - x) * (x + 1)).apply(Sqrt);
    case Acos: return -g / ((one() - x) * (x + 1)).apply(Sqrt);
    case Atan: return g / (x * x + 1);
    case Sinh: return g * x.apply(Cosh);
    case Cosh: return g * x.apply(Sinh);
    case Tanh: return g * (one() - y * y);
    case Asinh: return g / (x * x + 1).apply(Sqrt);
    case Acosh: return g / ((x - 1) * (x + 1)).apply(Sqrt);
    case Atanh: return g / ((one() - x) * (x + 1));
    default: bug(text(ir::info(primitive).name, " has no gradient"));
  }
}

Formula of_binary(const Node& node, size_t k, const Formula& g) {
  using enum Primitive;
  const Formula a = formula(node.operands[0]), b = formula(node.operands[1]), y = formula(&node);
  const Formula &own = k == 0 ? a : b, &other = k == 0 ? b : a;
  switch (node.primitive) {
    case Add: return g;
    case Sub: return k == 0 ? g : -g;
    case Mul: return g * other;
    case Fma: return k == 2 ? g : g * other;
    case Divide:
    case FastDivide: {
      const Formula share = g.apply(node.primitive, b);
      return k == 0 ? share : -(share * y);
    }
    case Maximum:
    case Minimum: {
      const Formula loses = node.is(Maximum) ? own < other : own > other;
      return loses.select(g.like(0), a.eq(b).select(g * 0.5, g));
    }
    case Copysign: return k == 0 ? g * (sign_of(a) * sign_of(y)) : flat_gradient(g);
    case Fmod: return k == 0 ? g : g * ((y - a) / b).apply(Rint);
    case Power:
      if (k == 0) return b.eq(0).select(g.like(0), g * (b * a.apply(Power, b - 1)));
      return (a.eq(0) & (b >= 0)).select(g.like(0), g * (y * a.apply(Log)));
    case Atan2: {
      const Formula squares = a * a + b * b;
      return squares.eq(0).select(g.like(0), g * ((k == 0 ? b : -a) / squares));
    }
    case Hypot: return g * (own / y);
    default: bug(text(ir::info(node.primitive).name, " has no gradient"));
  }
}

Formula of_elementwise(const Node& node, size_t k, const Formula& g) {
  const Formula x = formula(node.operands[0]);
  if (node.is(Primitive::Select)) return k == 1 ? x.select(g, 0) : x.select(g.like(0), g);
  if (node.is(Primitive::Cast)) {
    const DType wide = ir::compute_dtype(x.dtype());
    if (!node.saturate) return g.to(wide);
    return (x.to(wide).abs() > ir::highest_value(node.dtype)).select(g.like(0), g).to(wide);
  }
  return node.operands.size() == 1 ? of_unary(node.primitive, g, x, formula(&node))
                                   : of_binary(node, k, g);
}

Formula moved_along_rows(const Formula& x, const std::function<Expr(const Expr&)>& source,
                         ir::Exact fill = 0) {
  IndexMap map = IndexMap::identity(x.value()->shape);
  map.index.back() = source(map.index.back());
  map.require_nonnegative(map.index.back());
  return formula(builder().reindex_or(x.value(), map, x.like(fill).value()));
}

Formula flipped(const Formula& x) {
  return moved_along_rows(x, [&](const Expr& i) { return x.value()->shape.back() - 1 - i; });
}

Formula running(Primitive primitive, const Formula& x) {
  const Tensor terms = make_tensor(x.value(), x.value()->shape);
  return formula(read((primitive == Primitive::Add ? cumsum : cumprod)(terms, -1, {}).state()));
}

Formula one_later(const Formula& products) {
  return moved_along_rows(products, [](const Expr& i) { return i - 1; }, 1);
}

Formula products_before(const Formula& x) { return one_later(running(Primitive::Mul, x)); }

Formula repeated(const Formula& per_row, const Shape& shape) {
  IndexMap map = IndexMap::identity(shape);
  map.index.pop_back();
  return formula(builder().reindex(per_row.value(), map));
}

Formula of_reduce(const Node& node, const Formula& g) {
  const Formula x = formula(node.operands[0]);
  const Shape& shape = x.value()->shape;
  if (node.primitive == Primitive::Add) return repeated(g, shape);
  // Dividing the whole product by each element would fail at zeros.
  if (node.primitive == Primitive::Mul)
    return repeated(g, shape) * (products_before(x) * flipped(products_before(flipped(x))));
  return extreme_gradient(g, formula(&node), x, {std::ssize(shape) - 1});
}

Formula of_scan(const Node& node, const Formula& g) {
  if (node.primitive == Primitive::Add) return flipped(running(Primitive::Add, flipped(g)));
  const Formula next = formula(predecessors(node.operands[0], /*is_reversed=*/true));
  return linear_scan(next, g, /*reverse=*/true) * one_later(formula(&node));
}

Value of_matmul(const Node& node, size_t k, Value g) {
  if (k == 2) return g;
  const auto tensor = [](Value value) { return make_tensor(value, value->shape); };
  const Tensor other = tensor(node.operands[1 - k]);
  // Rounded as the operands are, so that the same units multiply it.
  const Tensor rounded = tensor(builder().cast(g, other.dtype()));
  const MatmulOptions options{.out_dtype = node.dtype,
                              .trans_a = k == 1,
                              .trans_b = k == 0,
                              .allow_tf32 = node.allows_tf32};
  return read((k == 0 ? matmul(rounded, other, options) : matmul(other, rounded, options)).state());
}

}  // namespace

Value operand_gradient(const Node& node, size_t k, Value g) {
  ensure(!node.recurs(), "a recurrence has lost its rule");
  switch (node.op) {
    case ir::Op::Elementwise: return of_elementwise(node, k, formula(g)).value();
    case ir::Op::Reduce: return of_reduce(node, formula(g)).value();
    case ir::Op::Scan: return of_scan(node, formula(g)).value();
    case ir::Op::Matmul: return of_matmul(node, k, g);
    default: bug("a node has no gradient");
  }
}

Value atomic_gradient(const Node& atomic, const Shape& shape, Adjoint& adjoint) {
  const Reach reach(atomic);
  const Formula g = formula(adjoint.at(reach));
  if (atomic.primitive == Primitive::Add) return g.value();
  const Formula terms = formula(atomic.operands[0]).to(g.dtype());
  const Formula old = formula(tape().use_of(atomic.operands[0])->inputs[1]).to(g.dtype());
  // For each term, the join of those that share its place.
  const auto joined = [&](Primitive primitive, const Formula& parts) {
    const Value start = builder().constant(g.dtype(), shape, ir::identity_of(primitive, g.dtype()));
    const Selection places{make_tensor(start, shape).state(), reach.map.domain, reach.map,
                           reach.indices};
    places.write(parts.value(), primitive);
    return formula(places.read());
  };
  const auto one_if = [&](const Formula& holds) { return holds.select(g.like(1), 0); };
  if (atomic.primitive == Primitive::Mul) {
    const Formula is_zero = terms.eq(0), factors = is_zero.select(g.like(1), terms);
    const Formula product = joined(Primitive::Mul, factors);
    const Formula zeros = joined(Primitive::Add, one_if(is_zero));
    adjoint.set_at(reach, zeros.eq(0).select(g * product, 0).value());
    return zeros.eq(one_if(is_zero)).select(g * old * (product / factors), 0).value();
  }
  const Formula best = joined(atomic.primitive, terms).apply(atomic.primitive, old);
  const Formula share = g / (joined(Primitive::Add, one_if(terms.eq(best))) + one_if(old.eq(best)));
  adjoint.set_at(reach, old.eq(best).select(share, 0).value());
  return terms.eq(best).select(share, 0).value();
}

}  // namespace tegula::transforms
