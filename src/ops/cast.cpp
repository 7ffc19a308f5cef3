#include "ops/packing.h"

namespace tegula {

using namespace ops;

namespace {

/// The bits of each element, zero-extended to `wide`.
Formula unsigned_bits(Value value, DType wide) {
  const Formula elements = formula(value);
  const DType same_width = ir::integer_dtype(itemsize(value->dtype), false);
  const Formula bits = (value->dtype == bool_ ? elements : elements.bits_as(same_width)).to(wide);
  return ir::bit_width(value->dtype) == 4 ? bits & 0xf : bits;
}

Value from_low_bits(const Formula& bits, DType dtype) {
  const Formula low = ir::bit_width(dtype) == 4 ? bits & 0xf : bits;
  const Formula narrow = low.to(ir::integer_dtype(itemsize(dtype), false));
  return (dtype == bool_ ? narrow.to(bool_) : narrow.bits_as(dtype)).value();
}

DType holding_bits_of(DType dtype) { return itemsize(dtype) == 8 ? uint64 : uint32; }

Shape with_last(Shape shape, const Expr& size) {
  shape.back() = size;
  return shape;
}

/// The first `count` pieces of each row, when its elements are cut into the narrower `dtype`.
Value cut(Value elements, DType dtype, const Expr& count) {
  const DType wide = holding_bits_of(elements->dtype);
  const int pieces = ir::bit_width(elements->dtype) / ir::bit_width(dtype);
  IndexMap map = IndexMap::identity(with_last(elements->shape, count));
  const Formula piece =
      formula(builder().index(map.domain, map.index.back())).to(int32) & (pieces - 1);
  map.index.back() = ir::floor_div(map.index.back(), pieces);
  const Formula whole = unsigned_bits(builder().reindex(elements, map), wide);
  return from_low_bits(whole.apply(Primitive::ShiftRight, (piece * ir::bit_width(dtype)).to(wide)),
                       dtype);
}

/// `count` elements of the wider `dtype` from each row, with zeros where that runs out.
Value joined(Value elements, DType dtype, const Expr& count) {
  const int bits = ir::bit_width(elements->dtype);
  const int pieces = ir::bit_width(dtype) / bits;
  const Shape shape = with_last(elements->shape, count);
  const Value zero = builder().constant(elements->dtype, shape, 0);
  Formula whole = formula(builder().constant(holding_bits_of(dtype), shape, 0));
  for (int piece = 0; piece < pieces; ++piece) {
    IndexMap map = IndexMap::identity(shape);
    map.index.back() = map.index.back() * pieces + piece;
    if (count != ir::floor_div(elements->shape.back(), pieces))
      map.require_nonnegative(elements->shape.back() - 1 - map.index.back());
    const Formula part = unsigned_bits(builder().reindex_or(elements, map, zero), whole.dtype());
    whole = whole | part.apply(Primitive::ShiftLeft, bits * piece);
  }
  return from_low_bits(whole, dtype);
}

}  // namespace

Tensor ops::unpacked(const Tensor& bytes, ir::Packing packing) {
  const TensorState& source = bytes.state();
  const Expr count =
      packing.is_odd ? ir::max(source.shape.back() * 2 - 1, 0) : source.shape.back() * 2;
  Tensor elements =
      make_tensor(cut(read(source), packing.dtype, count), with_last(source.shape, count));
  elements.state().storage->is_packed_argument = true;
  return elements;
}

Tensor ops::packed(const TensorState& elements) {
  const Value value = read(elements);
  return make_tensor(joined(value, uint8, ir::ceil_div(value->shape.back(), 2)),
                     with_last(elements.shape, ir::ceil_div(elements.shape.back(), 2)));
}

Tensor cast(In x, DType dtype, std::optional<Rounding> rounding, bool saturate) {
  return record("cast", x.where(), [&] {
    const Rounding mode = rounding.value_or(ir::default_rounding(dtype));
    if (dtype == float8_e8m0 && mode == Rounding::Odd)
      reject(ErrorKind::Value, dtype, " has no fraction, so it cannot be rounded to odd");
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
    const int from = ir::bit_width(source.dtype);
    const int to = ir::bit_width(dtype);
    if (from == to) {
      const bool direct = source.dtype != bool_ && dtype != bool_;
      return make_tensor(direct ? builder().bitcast(elements, dtype)
                                : from_low_bits(unsigned_bits(elements, uint32), dtype),
                         source.shape);
    }

    require_rank(source, 1);
    const Expr& size = source.shape.back();
    const Expr& extent = elements->shape.back();
    if (to < from) {
      return make_tensor(cut(elements, dtype, extent * (from / to)),
                         with_last(source.shape, size * (from / to)));
    }
    const int pieces = to / from;
    trace().require_equal(ir::mod(size, pieces), 0, [&] {
      return text("the last size must be a multiple of ", pieces, " to view ", describe(source),
                  " as ", dtype);
    });
    return make_tensor(joined(elements, dtype, ir::floor_div(extent, pieces)),
                       with_last(source.shape, ir::floor_div(size, pieces)));
  });
}

}  // namespace tegula
