// Comparison, logic and selection.
#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

constexpr int kBitsPerByte = 8;

Tensor compare(std::string_view op, In x, In y, bool packed, Primitive primitive) {
  return record(op, x.where(), [&] {
    const Box box = broadcast({x, y});
    const DType dtype = accepted_dtype(promote({x, y}), Takes::Anything);
    const auto wide = [&](In side) {
      return formula(spread(side, box, dtype)).to(ir::compute_dtype(dtype));
    };
    const Tensor result = make_tensor(wide(x).apply(primitive, wide(y)).value(), box.shape);
    return packed ? pack_mask(result) : result;
  });
}

Tensor logical(std::string_view op, In x, In y, Primitive primitive) {
  return record(op, x.where(), [&] {
    const Box box = broadcast({x, y});
    for (In side : {x, y}) require_arithmetic(promote({side}));
    return make_tensor(builder().apply(primitive, {spread(x, box, bool_), spread(y, box, bool_)}),
                       box.shape);
  });
}

void require_dtype(In operand, DType dtype, std::string_view parameter) {
  const DType given = promote({operand});
  if (given != dtype) reject(ErrorKind::Type, parameter, " must be ", dtype, ", got ", given);
}

Tensor choose(In cond, In x, In y, DType dtype) {
  const Box box = broadcast({cond, x, y});
  const Formula condition = formula(spread(cond, box, bool_));
  const Formula if_true = formula(spread(x, box, dtype));
  return make_tensor(condition.select(if_true, formula(spread(y, box, dtype))).value(), box.shape);
}

}  // namespace

Tensor eq(In x, In y, bool packed) { return compare("eq", x, y, packed, Primitive::Eq); }
Tensor ne(In x, In y, bool packed) { return compare("ne", x, y, packed, Primitive::Ne); }
Tensor lt(In x, In y, bool packed) { return compare("lt", x, y, packed, Primitive::Lt); }
Tensor le(In x, In y, bool packed) { return compare("le", x, y, packed, Primitive::Le); }
Tensor gt(In x, In y, bool packed) { return compare("gt", y, x, packed, Primitive::Lt); }
Tensor ge(In x, In y, bool packed) { return compare("ge", y, x, packed, Primitive::Le); }

Tensor logical_not(In x) { return logical("logical_not", x, true, Primitive::BitXor); }
Tensor logical_and(In x, In y) { return logical("logical_and", x, y, Primitive::BitAnd); }
Tensor logical_or(In x, In y) { return logical("logical_or", x, y, Primitive::BitOr); }
Tensor logical_xor(In x, In y) { return logical("logical_xor", x, y, Primitive::BitXor); }

Tensor pack_mask(In m) {
  return record("pack_mask", m.where(), [&] {
    require_dtype(m, bool_, "the mask");
    const TensorState mask = traced(m);
    require_rank(mask, 1);
    Shape bytes = mask.valid();
    bytes.back() = ir::ceil_div(bytes.back(), kBitsPerByte);
    Formula packed = formula(builder().constant(int32, bytes, 0));
    const Value none = builder().constant(bool_, bytes, 0);
    for (int bit = 0; bit < kBitsPerByte; ++bit) {
      IndexMap map = IndexMap::identity(bytes);
      map.index.back() = map.index.back() * kBitsPerByte + bit;
      map.require_nonnegative(mask.valid().back() - 1 - map.index.back());
      const Formula is_set = formula(builder().reindex_or(read(mask), map, none));
      packed = packed | is_set.select(packed.like(1 << bit), 0);
    }
    Shape shape = mask.shape;
    shape.back() = ir::ceil_div(shape.back(), kBitsPerByte);
    return make_tensor(packed.to(uint8).value(), shape);
  });
}

Tensor unpack_mask(In bits, const Scalar& n) {
  return record("unpack_mask", bits.where(), [&] {
    require_dtype(bits, uint8, "a packed mask");
    const TensorState bytes = traced(bits);
    require_rank(bytes, 1);
    Shape shape = bytes.shape;
    shape.back() = sizes_of({n}, "n")[0];
    const Expr needed = ir::ceil_div(shape.back(), kBitsPerByte);
    trace().require_equal(bytes.shape.back(), needed, [&] {
      return text(trace().show(shape.back()), " bits take ", trace().show(needed),
                  " bytes in the last dim, got ", describe(bytes));
    });
    Shape valid = bytes.valid();
    valid.back() =
        is_wholly_valid(bytes) ? shape.back() : ir::min(shape.back(), valid.back() * kBitsPerByte);

    IndexMap map = IndexMap::identity(valid);
    const Formula bit =
        formula(builder().index(valid, map.index.back())).to(int32) & (kBitsPerByte - 1);
    map.index.back() = ir::floor_div(map.index.back(), kBitsPerByte);
    const Formula byte = formula(builder().reindex(read(bytes), map)).to(int32);
    return make_tensor((byte.apply(Primitive::ShiftRight, bit) & 1).ne(0).value(), shape);
  });
}

Tensor where(In cond, In x, In y, bool packed) {
  return record("where", cond.where(), [&] {
    if (!packed) {
      require_dtype(cond, bool_, "cond");
      return choose(cond, x, y, promote({x, y}));
    }
    const TensorState bytes = traced(cond);
    require_rank(bytes, 1);
    // The branches give the number of bits; with scalar branches every bit counts.
    const Shape branches = broadcast({x, y}).shape;
    const Expr count = branches.empty() ? bytes.shape.back() * kBitsPerByte : branches.back();
    return choose(unpack_mask(cond, make_scalar(ir::ScalarKind::Integer, count)), x, y,
                  promote({x, y}));
  });
}

Tensor masked_fill(In x, In mask, In value) {
  return record("masked_fill", x.where(), [&] {
    require_dtype(mask, bool_, "mask");
    return choose(mask, value, x, promote({x}));
  });
}

}  // namespace tegula
