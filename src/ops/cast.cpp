#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

/// The bits of each element, zero-extended to `wide`.
Formula unsigned_bits(Value value, DType wide) {
  const Formula elements = formula(value);
  const DType same_width = ir::integer_dtype(itemsize(value->dtype), false);
  return (value->dtype == bool_ ? elements : elements.bits_as(same_width)).to(wide);
}

Value from_low_bits(const Formula& bits, DType dtype) {
  const Formula narrow = bits.to(ir::integer_dtype(itemsize(dtype), false));
  return (dtype == bool_ ? narrow.to(bool_) : narrow.bits_as(dtype)).value();
}

}  // namespace

Tensor cast(In x, DType dtype, std::optional<Rounding> rounding, bool saturate) {
  return record("cast", x.where(), [&] {
    const Rounding mode =
        rounding.value_or(is_float(dtype) ? Rounding::NearestEven : Rounding::Trunc);
    if (const Scalar* scalar = x.scalar()) {
      // From the scalar's full precision, not from its default dtype.
      const DType whole = scalar->state().beyond_int64 ? uint64 : int64;
      const DType source = scalar->is_float() ? float64 : whole;
      return make_tensor(
          builder().cast(scalar_value(*scalar, {}, source, source), dtype, mode, saturate), {});
    }
    const TensorState source = traced(x);
    return make_tensor(builder().cast(read(source), dtype, mode, saturate), source.shape);
  });
}

Tensor bitcast(In x, DType dtype) {
  return record("bitcast", x.where(), [&] {
    const TensorState source = traced(x);
    const Value elements = read(source);
    const int from = itemsize(source.dtype);
    const int to = itemsize(dtype);
    const DType wide = std::max(from, to) == 8 ? uint64 : uint32;
    if (from == to) {
      const bool direct = source.dtype != bool_ && dtype != bool_;
      return make_tensor(direct ? builder().bitcast(elements, dtype)
                                : from_low_bits(unsigned_bits(elements, wide), dtype),
                         source.shape);
    }

    require_rank(source, 1);
    Box box{source.shape, source.valid()};
    if (to < from) {
      const int pieces = from / to;
      box.shape.back() = box.shape.back() * pieces;
      box.valid.back() = box.valid.back() * pieces;
      IndexMap map = IndexMap::identity(box.valid);
      const Formula piece =
          formula(builder().index(box.valid, map.index.back())).to(wide) & (pieces - 1);
      map.index.back() = ir::floor_div(map.index.back(), pieces);
      const Formula whole = unsigned_bits(builder().reindex(elements, map), wide);
      return make_tensor(from_low_bits(whole.apply(Primitive::ShiftRight, piece * (8 * to)), dtype),
                         box.shape);
    }

    const int pieces = to / from;
    trace().require_equal(ir::mod(box.shape.back(), pieces), 0, [&] {
      return text("the last size must be a multiple of ", pieces, " to view ", describe(source),
                  " as ", dtype);
    });
    box.shape.back() = ir::floor_div(box.shape.back(), pieces);
    box.valid.back() = ir::floor_div(box.valid.back(), pieces);
    Formula joined = formula(builder().constant(wide, box.valid, 0));
    for (int piece = 0; piece < pieces; ++piece) {
      IndexMap map = IndexMap::identity(box.valid);
      map.index.back() = map.index.back() * pieces + piece;
      const Formula part = unsigned_bits(builder().reindex(elements, map), wide);
      joined = joined | part.apply(Primitive::ShiftLeft, 8 * from * piece);
    }
    return make_tensor(from_low_bits(joined, dtype), box.shape);
  });
}

}  // namespace tegula
