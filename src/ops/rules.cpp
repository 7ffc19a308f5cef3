#include "ops/rules.h"

#include <algorithm>

namespace tegula::ops {
namespace {

using Dimensions = std::vector<int64_t>;

Reduction rows_of(const Formula& x, const Dimensions& dims) {
  return {make_tensor(x.value(), x.value()->shape), dims, /*empty_is_all=*/false};
}

Formula picked(const Formula& y, const Formula& x, const Formula& index, const Dimensions& dims) {
  return with_rule(y, {x, index}, [dims](const Formula& g, const Formula& /*y*/, Operands v) {
    const Reduction rows = rows_of(v[0], dims);
    const Formula places = rows.positions().to(v[1].dtype());
    return std::vector{places.eq(rows.repeat(v[1])).select(rows.repeat(g), 0)};
  });
}

}  // namespace

Formula sign_of(const Formula& x) {
  return (x > 0).select(x.like(1), 0) - (x < 0).select(x.like(1), 0);
}

Formula flat_gradient(const Formula& g) {
  return formula(builder().constant(bool_, g.value()->shape, 0)).select(g, 0);
}

Formula as_steps(const Formula& y, Operands x) {
  return with_rule(y, x, [](const Formula& g, const Formula& /*y*/, Operands v) {
    return std::vector(v.size(), flat_gradient(g));
  });
}

Formula as_sigmoid(const Formula& y, const Formula& x) {
  return with_rule(y, {x}, [](const Formula& g, const Formula& s, Operands /*x*/) {
    return std::vector{g * (s.like(1) - s) * s};
  });
}

Formula as_softmax(const Formula& y, const Formula& x, const Dimensions& dims, bool logarithm) {
  return with_rule(y, {x}, [dims, logarithm](const Formula& g, const Formula& s, Operands) {
    const Reduction rows = rows_of(s, dims);
    const Formula total = rows.repeat(rows.reduce(Primitive::Add, logarithm ? g : g * s));
    return std::vector{logarithm ? g - s.apply(Primitive::Exp) * total : s * (g - total)};
  });
}

Formula as_logsumexp(const Formula& y, const Formula& x, const Dimensions& dims) {
  return with_rule(y, {x}, [dims](const Formula& g, const Formula& total, Operands v) {
    const Reduction rows = rows_of(v[0], dims);
    return std::vector{rows.repeat(g) * (v[0] - rows.repeat(total)).apply(Primitive::Exp)};
  });
}

Formula extreme_gradient(const Formula& g, const Formula& y, const Formula& x,
                         const Dimensions& dims) {
  const Reduction rows = rows_of(x, dims);
  const Formula ties = x.eq(rows.repeat(y)) | x.is_nan();
  const Formula count = rows.reduce(Primitive::Add, ties.select(x.like(1), 0));
  return ties.select(rows.repeat(g / count), 0);
}

Formula as_extreme(const Formula& y, const Formula& x, const Dimensions& dims) {
  return with_rule(y, {x}, [dims](const Formula& g, const Formula& best, Operands v) {
    return std::vector{extreme_gradient(g, best, v[0], dims)};
  });
}

Formula as_picked(const Formula& y, const Reduction& rows, const Formula& index,
                  const Expr& offset) {
  if (!tape().is_on() || !is_float(y.dtype())) return y;
  const Formula x = rows.input(rows.dtype());
  const Formula position = index - formula(builder().index(index.value()->shape, offset));
  return picked(y.to(x.dtype()), x, position, rows.dims()).to(y.dtype());
}

Value as_first_maximum(Value y, Value taps, Value is_real) {
  const Formula x = formula(taps);
  const Dimensions last = {std::ssize(taps->shape) - 1};
  IndexMap to_rows = IndexMap::identity(taps->shape);
  const Formula place = formula(builder().index(taps->shape, to_rows.index.back())).to(int32);
  to_rows.index.pop_back();
  // The least key wins, and that of a NaN is below 0.
  const Formula is_largest = x.eq(formula(builder().reindex(y, to_rows))) & formula(is_real);
  const Formula keys = x.is_nan().select(~place, is_largest.select(place, INT32_MAX));
  const Formula key = formula(builder().reduce(Primitive::Minimum, keys.value()));
  return picked(formula(y), x, (key < 0).select(~key, key), last).value();
}

}  // namespace tegula::ops
