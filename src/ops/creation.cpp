#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

Box box_from(const Sizes& shape, const OptionalSizes& valid_shape) {
  const Shape sizes = sizes_of(shape, "shape");
  require_indexable(sizes);
  return {sizes, valid_within(valid_shape, sizes)};
}

/// Unwritten if there is no `value`.
Tensor create(const Box& box, const std::optional<Operand>& value, DType dtype) {
  if (!value) return buffer_tensor(new_buffer(dtype, box.valid), box.shape);
  if (value->tensor() != nullptr && value->tensor()->ndim() > 0) {
    reject(ErrorKind::Type, "value must be a scalar or a 0-d tensor, got ",
           describe(traced(*value)));
  }
  return make_tensor(spread(*value, box, dtype), box.shape);
}

Tensor create_like(std::string_view op, In x, const std::optional<Operand>& value,
                   OptionalDType dtype) {
  return record(op, x.where(), [&] {
    const TensorState model = traced(x);
    return create({model.shape, model.valid()}, value, dtype.value_or(model.dtype));
  });
}

}  // namespace

Tensor full(const Sizes& shape, In value, OptionalDType dtype, const OptionalSizes& valid_shape) {
  return record("full", value.where(), [&] {
    return create(box_from(shape, valid_shape), value, dtype.value_or(promote({value})));
  });
}

Tensor zeros(const Sizes& shape, OptionalDType dtype, const OptionalSizes& valid_shape,
             Location where) {
  return record("zeros", where, [&] { return full(shape, 0.0, dtype, valid_shape); });
}

Tensor ones(const Sizes& shape, OptionalDType dtype, const OptionalSizes& valid_shape,
            Location where) {
  return record("ones", where, [&] { return full(shape, 1.0, dtype, valid_shape); });
}

Tensor empty(const Sizes& shape, OptionalDType dtype, const OptionalSizes& valid_shape,
             Location where) {
  return record("empty", where, [&] {
    return create(box_from(shape, valid_shape), std::nullopt, dtype.value_or(float32));
  });
}

Tensor full_like(In x, In value, OptionalDType dtype) {
  return create_like("full_like", x, value, dtype);
}
Tensor zeros_like(In x, OptionalDType dtype) { return create_like("zeros_like", x, 0, dtype); }
Tensor ones_like(In x, OptionalDType dtype) { return create_like("ones_like", x, 1, dtype); }
Tensor empty_like(In x, OptionalDType dtype) {
  return create_like("empty_like", x, std::nullopt, dtype);
}

Tensor arange(const Scalar& start, const std::optional<Scalar>& end, const Scalar& step,
              OptionalDType dtype, Location where) {
  return record("arange", where, [&] {
    const Scalar first = end ? start : 0;
    const Scalar stop = end.value_or(start);
    const Scalar heads_there = ((step > 0) & (stop >= first)) | ((step < 0) & (stop <= first));
    trace().require(expr_of(heads_there), ErrorKind::Value, [] {
      return std::string("step must not be zero, and must lead from start toward end");
    });

    const bool is_real = first.is_float() || stop.is_float() || step.is_float();
    const auto require_short = [](const Scalar& holds) {
      trace().require(expr_of(holds), ErrorKind::Value, [] {
        return std::string("the range must be finite, and small enough to index");
      });
    };
    Expr count;
    if (is_real) {
      const Scalar steps = (stop * 1.0 - first) / step;
      require_short(steps < kMostElements);
      count = -ir::real(ir::RealOp::ToInteger, ir::real(ir::RealOp::Floor, expr_of(-steps)));
    } else {
      if (may_be_huge(expr_of(first)) || may_be_huge(expr_of(stop))) {
        // In floats, since the distance itself may not fit int64.
        const Scalar distance = stop * 1.0 - first;
        require_short((abs(distance) < 0x1.fp62) & (distance / step < kMostElements));
      }
      count = -expr_of(floor_divide(first - stop, step));
    }
    const Shape shape = {ir::max(count, 0)};
    const DType wide = is_real ? float64 : int64;
    const auto constant = [&](const Scalar& s) {
      return formula(scalar_value(s, shape, wide, wide));
    };
    const Formula position = formula(builder().index(shape, ir::axis(0, shape[0]))).to(wide);
    const Formula values = constant(first) + position * constant(step);
    return make_tensor(values.to(dtype.value_or(is_real ? float32 : int64)).value(), shape);
  });
}

}  // namespace tegula
