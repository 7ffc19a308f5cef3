// The reductions, and the ops that join their partial results.
#include <algorithm>
#include <array>
#include <cmath>

#include "ops/reduction.h"
#include "ops/rules.h"

namespace tegula {

using namespace ops;

namespace {

using PerRow = std::function<Formula(const Reduction&)>;

Tensor reduce(std::string_view op, In x, const Dims& dim, bool keepdim, bool expand,
              const PerRow& compute, bool empty_is_all = true) {
  return record(op, x.where(), [&] {
    const Reduction rows(x, dim, empty_is_all);
    return rows.result(compute(rows), keepdim, expand);
  });
}

PerRow total(Primitive primitive, OptionalDType asked) {
  return [=](const Reduction& rows) {
    const bool stays = is_float(rows.dtype()) || rows.dtype() == uint64;
    const DType dtype = asked.value_or(stays ? rows.dtype() : int64);
    return rows.reduce(primitive, rows.input(dtype)).to(dtype);
  };
}

bool is_magnitude(Value value) {
  while (value->op == ir::Op::Reindex || value->is(Primitive::Cast)) value = value->operands[0];
  return value->is(Primitive::Abs);
}

/// The same through integers that are ordered as the floats are. A tie of +0 and -0 then has the
/// same winner in any order, so that the dims may be taken as they lie in memory.
Formula extreme_in_any_order(const Reduction& rows, Primitive primitive, const Formula& x) {
  const DType key = x.dtype() == float64 ? int64 : int32;
  const auto flipped = [&](const Formula& bits) {
    return bits ^
           (bits.apply(Primitive::ShiftRight, 8 * itemsize(key) - 1) & ir::highest_value(key));
  };
  const bool is_maximum = primitive == Primitive::Maximum;
  const Formula keys = flipped(x.bits_as(key));
  const Formula winning = keys.like(is_maximum ? ir::highest_value(key) : ir::lowest_value(key));
  const Formula best = rows.reduce(primitive, x.is_nan().select(winning, keys));
  const Formula if_empty =
      formula(builder().constant(key, best.value()->shape, ir::identity_of(primitive, x.dtype())));
  return flipped(best.apply(primitive, flipped(if_empty))).bits_as(x.dtype());
}

PerRow extreme(Primitive primitive) {
  return [=](const Reduction& rows) {
    rows.require_not_empty();
    const Formula x = rows.input(rows.dtype());
    const Formula wide = is_float(x.dtype()) && rows.has_several_dims() && !is_magnitude(x.value())
                             ? as_extreme(extreme_in_any_order(rows, primitive, x), x, rows.dims())
                             : rows.reduce(primitive, x);
    if (rows.dtype() == bool_) return wide > 0;
    // Saturating turns the identity of an empty valid box into the narrow dtype's own limit.
    return wide.to(rows.dtype(), Rounding::NearestEven, is_integer(rows.dtype()));
  };
}

PerRow quantifier(Primitive primitive) {
  return [=](const Reduction& rows) { return rows.reduce(primitive, rows.input(bool_)) > 0; };
}

Formula length_beside(const Reduction& rows, const Formula& per_row) {
  return formula(builder().index(per_row.value()->shape, rows.length())).to(per_row.dtype());
}

Formula average(const Reduction& rows, const Formula& elements) {
  const Formula total = rows.reduce(Primitive::Add, elements);
  return total / length_beside(rows, total);
}

/// The first position that holds NaN, or else the extreme; -1 in an empty row.
Formula position_of_extreme(const Reduction& rows, Primitive primitive, const Expr& offset) {
  rows.require_not_empty();
  const Formula x = rows.input(rows.dtype());
  const Formula equal = x.eq(rows.repeat(rows.reduce(primitive, x)));
  const Formula found = is_float(x.dtype()) ? equal | x.is_nan() : equal;
  // 32-bit positions are twice as fast, where the length is known to allow them.
  const bool is_short = ir::proves_nonnegative(INT32_MAX - 1 - trace().resolve(rows.length()));
  const DType dtype = is_short ? int32 : int64;
  const ir::Exact none = ir::highest_value(dtype);
  const Formula first =
      rows.reduce(Primitive::Minimum, found.select(rows.positions().to(dtype), none));
  const Formula shift = formula(builder().index(first.value()->shape, offset));
  return first.ne(none).select(first.to(int64) + shift, -1);
}

Dims one_or_all(OptionalDim dim) { return dim ? Dims(*dim) : Dims(); }

ValuesAndIndices with_index(std::string_view op, Primitive primitive, In x, OptionalDim dim,
                            bool keepdim, bool expand, const Scalar& offset) {
  return record(op, x.where(), [&] {
    const Reduction rows(x, one_or_all(dim));
    const Formula index = position_of_extreme(rows, primitive, integer_of(offset, "index_offset"));
    const Formula values = as_picked(extreme(primitive)(rows), rows, index, expr_of(offset));
    return ValuesAndIndices{rows.result(values, keepdim, expand),
                            rows.result(index, keepdim, expand)};
  });
}

ValuesAndIndices merge(std::string_view op, bool larger, In v1, In i1, In v2, In i2) {
  return record(op, v1.where(), [&] {
    accepted_dtype(promote({i1, i2}), Takes::Integers);
    const Tensor nan1 = isnan(v1);
    const Tensor nan2 = isnan(v2);
    const Tensor better = (nan1 & ~nan2) | (larger ? gt(v1, v2) : lt(v1, v2));
    const Tensor tied = (nan1 & nan2) | eq(v1, v2);
    const Tensor first_wins = eq(i2, -1) | (ne(i1, -1) & (better | (tied & le(i1, i2))));
    return ValuesAndIndices{where(first_wins, v1, v2), where(first_wins, i1, i2)};
  });
}

}  // namespace

Tensor sum(In x, const Dims& dim, bool keepdim, bool expand, OptionalDType dtype) {
  return reduce("sum", x, dim, keepdim, expand, total(Primitive::Add, dtype));
}

Tensor prod(In x, const Dims& dim, bool keepdim, bool expand, OptionalDType dtype) {
  return reduce("prod", x, dim, keepdim, expand, total(Primitive::Mul, dtype));
}

Tensor mean(In x, const Dims& dim, bool keepdim, bool expand, OptionalDType dtype) {
  return reduce("mean", x, dim, keepdim, expand, [&](const Reduction& rows) {
    const DType result = accepted_dtype(dtype.value_or(rows.dtype()), Takes::Floats);
    return average(rows, rows.input(result)).to(result);
  });
}

Tensor var(In x, const Dims& dim, bool keepdim, bool expand, const Scalar& correction) {
  return reduce("var", x, dim, keepdim, expand, [&](const Reduction& rows) {
    // Two passes: the mean of squares less the squared mean would cancel.
    const Formula elements = rows.input(accepted_dtype(rows.dtype(), Takes::Floats));
    const Formula deviation = elements - rows.repeat(average(rows, elements));
    const Formula squares = rows.reduce(Primitive::Add, deviation * deviation);
    const Scalar freedom = make_scalar(ir::ScalarKind::Integer, rows.length()) - correction;
    const DType wide = squares.dtype();
    const Formula divisor = formula(scalar_value(freedom, squares.value()->shape, wide, wide));
    return (squares / divisor.apply(Primitive::Maximum, 0)).to(rows.dtype());
  });
}

Tensor amax(In x, const Dims& dim, bool keepdim, bool expand) {
  return reduce("amax", x, dim, keepdim, expand, extreme(Primitive::Maximum));
}

Tensor amin(In x, const Dims& dim, bool keepdim, bool expand) {
  return reduce("amin", x, dim, keepdim, expand, extreme(Primitive::Minimum));
}

Tensor any(In x, const Dims& dim, bool keepdim, bool expand) {
  return reduce("any", x, dim, keepdim, expand, quantifier(Primitive::Maximum),
                /*empty_is_all=*/false);
}

Tensor all(In x, const Dims& dim, bool keepdim, bool expand) {
  return reduce("all", x, dim, keepdim, expand, quantifier(Primitive::Minimum),
                /*empty_is_all=*/false);
}

Tensor logsumexp(In x, const Dims& dim, bool keepdim, bool expand) {
  return reduce("logsumexp", x, dim, keepdim, expand, [](const Reduction& rows) {
    const DType dtype = accepted_dtype(rows.dtype(), Takes::AsFloats);
    const Formula elements = rows.input(dtype);
    const Formula top = rows.reduce(Primitive::Maximum, elements);
    // Subtracting an infinite maximum would turn a row of infinities into NaN.
    const Formula shift = top.abs().ne(HUGE_VAL).select(top, 0);
    const Formula weights = (elements - rows.repeat(shift)).apply(Primitive::Exp);
    const Formula total = rows.reduce(Primitive::Add, weights).apply(Primitive::Log) + shift;
    return as_logsumexp(total, elements, rows.dims()).to(dtype);
  });
}

Tensor argmax(In x, OptionalDim dim, bool keepdim, bool expand) {
  return reduce("argmax", x, one_or_all(dim), keepdim, expand, [](const Reduction& rows) {
    return position_of_extreme(rows, Primitive::Maximum, 0);
  });
}

Tensor argmin(In x, OptionalDim dim, bool keepdim, bool expand) {
  return reduce("argmin", x, one_or_all(dim), keepdim, expand, [](const Reduction& rows) {
    return position_of_extreme(rows, Primitive::Minimum, 0);
  });
}

ValuesAndIndices max_with_index(In x, OptionalDim dim, bool keepdim, bool expand,
                                const Scalar& index_offset) {
  return with_index("max_with_index", Primitive::Maximum, x, dim, keepdim, expand, index_offset);
}

ValuesAndIndices min_with_index(In x, OptionalDim dim, bool keepdim, bool expand,
                                const Scalar& index_offset) {
  return with_index("min_with_index", Primitive::Minimum, x, dim, keepdim, expand, index_offset);
}

Tensor max(In x) { return reduce("max", x, {}, false, false, extreme(Primitive::Maximum)); }
Tensor min(In x) { return reduce("min", x, {}, false, false, extreme(Primitive::Minimum)); }

ValuesAndIndices max(In x, int64_t dim, bool keepdim) {
  return with_index("max", Primitive::Maximum, x, dim, keepdim, false, 0);
}

ValuesAndIndices min(In x, int64_t dim, bool keepdim) {
  return with_index("min", Primitive::Minimum, x, dim, keepdim, false, 0);
}

ValuesAndIndices merge_argmax(In v1, In i1, In v2, In i2) {
  return merge("merge_argmax", true, v1, i1, v2, i2);
}
ValuesAndIndices merge_argmin(In v1, In i1, In v2, In i2) {
  return merge("merge_argmin", false, v1, i1, v2, i2);
}

Tensor combine(const OperandList& tensors, Combine op) {
  return record("combine", where_of(tensors), [&] {
    constexpr std::array kPrimitives = {Primitive::Add, Primitive::Mul, Primitive::Maximum,
                                        Primitive::Minimum};
    const Primitive primitive = kPrimitives.at(static_cast<size_t>(op));
    const std::vector<TensorState> parts = same_shaped(tensors);
    Shape valid = parts[0].valid();
    for (const TensorState& part : parts) {
      for (size_t dim = 0; dim < valid.size(); ++dim) {
        const Expr extent = trace().resolve(part.valid()[dim]);
        valid[dim] = is_wholly_valid(part) ? parts[0].shape[dim]
                                           : ir::max(trace().resolve(valid[dim]), extent);
      }
    }
    const DType dtype = accepted_dtype(promote(tensors), Takes::Anything);
    const DType wide = ir::compute_dtype(dtype);
    // Adding -0 leaves every number as it is, where +0 would not leave -0.
    ir::Exact identity =
        op == Combine::Sum ? -0.0L : ir::decode(ir::identity_of(primitive, wide), wide);
    // It shows where the boxes leave a corner uncovered, so it must survive narrowing.
    if (!is_float(dtype))
      identity = std::clamp(identity, ir::lowest_value(dtype), ir::highest_value(dtype));
    const ir::Bits neutral = ir::encode(identity, wide);
    std::optional<Formula> result;
    for (const TensorState& part : parts) {
      const Value elements = formula(read(part)).to(dtype).to(wide).value();
      const Formula next =
          formula(extend(elements, valid, builder().constant(wide, valid, neutral)));
      result = result ? result->apply(primitive, next) : next;
    }
    return make_tensor(result->to(dtype).value(), parts[0].shape);
  });
}

}  // namespace tegula
