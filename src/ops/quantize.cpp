// Quantisation with given scales, and MX blocks, which find their own.
#include <cmath>

#include "ir/minifloat.h"
#include "ops/product.h"

namespace tegula {

using namespace ops;

namespace {

constexpr int64_t kMxBlock = 32;
/// The fraction bits of an f32.
constexpr int kFraction = 23;

bool is_signed_minifloat(DType dtype) { return ir::is_minifloat(dtype) && dtype != float8_e8m0; }

bool is_quantized(DType dtype) {
  return is_signed_minifloat(dtype) || (is_integer(dtype) && itemsize(dtype) <= 2);
}

Shape in_blocks(Shape shape, int dim, int64_t block_size) {
  shape[dim] = ir::ceil_div(trace().resolve(shape[dim]), block_size);
  return shape;
}

/// `values`, which has one entry for each block of `dim`, with one for each of `count` elements.
Value for_each_element(Value values, int dim, int64_t block_size, const Expr& count) {
  Shape shape = values->shape;
  shape[dim] = count;
  IndexMap map = IndexMap::identity(shape);
  map.index[dim] = ir::floor_div(map.index[dim], block_size);
  return builder().reindex(values, map);
}

/// A scale or a zero point, in a shape that broadcasts to that of `x`.
Operand aligned(In given, std::string_view name, const TensorState& x,
                const QuantizeOptions& options) {
  const int dim = normalize_dim(options.dim.value_or(-1), x.rank());
  if (options.block_size && *options.block_size < 1)
    reject(ErrorKind::Value, "block_size must be positive, got ", *options.block_size);
  if (given.tensor() == nullptr || given.tensor()->ndim() == 0) return given;
  const TensorState values = traced(given);
  if (!options.block_size) {
    if (!options.dim || values.rank() != 1 || x.rank() == 0) return given;
    std::vector<Subscript> entries(x.rank() - dim, NewAxis{});
    entries[0] = Ellipsis{};
    return subscript(given, entries);
  }
  // No dim is longer, and the sums of sizes below cannot overflow.
  const int64_t block_size = std::min(*options.block_size, int64_t{1} << 56);
  require_rank(x, 1);
  const Shape wanted = in_blocks(x.shape, dim, block_size);
  const auto message = [&] {
    return text(name, " must have shape ", trace().show(wanted), ", one entry for each ",
                block_size, " elements along dim ", dim, " of ", describe(x), "; got ",
                describe(values));
  };
  if (values.rank() != x.rank()) reject(ErrorKind::Value, message());
  trace().require_equal(values.shape[dim], wanted[dim], message);
  Shape shape = values.shape;
  shape[dim] = x.shape[dim];
  const Expr count =
      is_wholly_valid(values) ? shape[dim] : ir::min(shape[dim], values.valid()[dim] * block_size);
  return make_tensor(for_each_element(read(values), dim, block_size, count), shape);
}

/// The operands of `quantize` or `dequantize`, element for element.
struct Affine {
  Shape shape;
  Formula elements;
  Formula scale;
  std::optional<Formula> zero_point;
};

Affine affine_of(In x, In scale, const QuantizeOptions& options, DType quantized) {
  const TensorState source = traced(x);
  std::vector<Operand> operands = {x};
  const auto add = [&](In given, std::string_view name) {
    operands.push_back(aligned(given, name, source, options));
    require_broadcasts_to(operands.back(), name, x);
  };
  add(scale, "scale");
  if (options.zero_point) {
    if (is_float(quantized)) reject(ErrorKind::Type, quantized, " takes no zero_point");
    if (promote({*options.zero_point}) == bool_)
      reject(ErrorKind::Type, "zero_point must be an integer or a float, got bool");
    add(*options.zero_point, "zero_point");
  }
  const Box box = broadcast(operands);
  Affine affine{box.shape, formula(spread(source, box)), formula(spread(operands[1], box, float32)),
                std::nullopt};
  if (options.zero_point) {
    const Tensor* tensor = operands[2].tensor();
    const DType whole = tensor != nullptr ? tensor->dtype() : quantized;
    const bool is_real = is_float(promote({operands[2]}));
    affine.zero_point = formula(spread(operands[2], box, is_real ? float32 : whole));
  }
  return affine;
}

void require_mx_elements(DType dtype) {
  if (dtype == float8_e4m3fn || dtype == float8_e5m2 || dtype == float4_e2m1) return;
  reject(ErrorKind::Type, "MX elements are float8_e4m3fn, float8_e5m2 or float4_e2m1, got ", dtype);
}

/// The largest magnitude in each block along `dim`.
Formula block_maxima(const Formula& elements, int dim) {
  const Shape& shape = elements.value()->shape;
  Shape domain = in_blocks(shape, dim, kMxBlock);
  domain.emplace_back(kMxBlock);
  IndexMap map = IndexMap::identity(domain);
  map.index[dim] = map.index[dim] * kMxBlock + map.index.back();
  map.index.pop_back();
  map.require_nonnegative(trace().resolve(shape[dim]) - 1 - map.index[dim]);
  const Value blocks =
      builder().reindex_or(elements.value(), map, builder().constant(float32, domain, 0));
  return formula(builder().reduce(Primitive::Maximum, formula(blocks).abs().value()));
}

/// The e8m0 code for a block whose largest magnitude is the finite `top`: its exponent field less
/// that of the largest element. To round up, any fraction above that element's carries into it.
Formula scale_code(const Formula& top, DType dtype, ScaleRounding rounding) {
  const ir::Exact largest = ir::highest_value(dtype);
  const ir::Bits carry = ~ir::encode(largest, float32) & ((1 << kFraction) - 1);
  const Formula bits = top.bits_as(int32);
  const Formula field = (rounding == ScaleRounding::Ceil ? bits + carry : bits)
                            .apply(Primitive::ShiftRight, kFraction);
  return (field - std::ilogb(largest)).apply(Primitive::Maximum, 0);
}

}  // namespace

Tensor quantize(In x, In scale, const QuantizeOptions& options) {
  return record("quantize", x.where(), [&] {
    const DType dtype = options.dtype.value_or(int8);
    if (!is_quantized(dtype)) {
      reject(ErrorKind::Type,
             "dtype must be an integer of 4, 8 or 16 bits, or a signed float of 4 or 8; got ",
             dtype);
    }
    const auto [shape, elements, step, zero_point] = affine_of(x, scale, options, dtype);
    Formula steps = elements.to(float32) / step;
    if (zero_point && is_float(zero_point->dtype())) {
      steps = steps.is_nan().select(steps.like(0), steps) + *zero_point;
    } else if (zero_point) {
      // The sum is exact wherever it does not saturate.
      const DType real = ir::holds_all_of(float32, zero_point->dtype()) ? float32 : float64;
      const Formula whole = steps.is_nan().select(steps.like(0), steps.apply(Primitive::Rint));
      steps = whole.to(real) + zero_point->to(real);
    }
    return make_tensor(steps.to(dtype, Rounding::NearestEven, true).value(), shape);
  });
}

Tensor dequantize(In q, In scale, const QuantizeOptions& options) {
  return record("dequantize", q.where(), [&] {
    const DType given = traced(q).dtype;
    if (!is_quantized(given) && given != int32) {
      reject(ErrorKind::Type,
             "takes integers of 4, 8 or 16 bits, int32, or signed floats of 4 or 8 bits; got ",
             given);
    }
    const DType dtype = options.dtype.value_or(float32);
    if (!is_float(dtype) || is_storage_only(dtype))
      reject(ErrorKind::Type, "dtype must be a float of 16 bits or more, got ", dtype);
    const auto [shape, elements, step, zero_point] = affine_of(q, scale, options, given);
    Formula steps = elements;
    if (zero_point && is_float(zero_point->dtype())) {
      steps = steps.to(float32) - *zero_point;
    } else if (zero_point) {
      const DType whole =
          std::max(itemsize(given), itemsize(zero_point->dtype())) < 4 ? int32 : int64;
      steps = steps.to(whole) - zero_point->to(whole);
    }
    return make_tensor((steps.to(float32) * step).to(dtype).value(), shape);
  });
}

std::vector<Tensor> quantize_mx(In x, DType dtype, const MxOptions& options) {
  return record("quantize_mx", x.where(), [&] {
    const TensorState source = traced(x);
    if (source.dtype != float16 && source.dtype != bfloat16 && source.dtype != float32)
      reject(ErrorKind::Type, "takes float16, bfloat16 or float32, got ", source.dtype);
    require_mx_elements(dtype);
    require_rank(source, 1);
    const int dim = normalize_dim(options.dim, source.rank());
    const Formula elements = formula(read(source)).to(float32);

    const Formula top = block_maxima(elements, dim);
    const Formula is_finite = top < HUGE_VAL;
    const Formula code = scale_code(top, dtype, options.scale_rounding);
    const Formula scales = is_finite.select(code, 0xff).to(uint8).bits_as(float8_e8m0);
    // The code is at most 253, so this is a normal float. Its NaN marks the elements that become 0.
    const Formula inverse = (code.like(254) - code).apply(Primitive::ShiftLeft, kFraction);
    const Formula reciprocal = is_finite.select(inverse.bits_as(float32), NAN);

    const Formula scaled = elements * formula(for_each_element(reciprocal.value(), dim, kMxBlock,
                                                               source.valid()[dim]));
    const Formula q = scaled.is_nan().select(scaled.like(0), scaled);
    const Shape blocks = in_blocks(source.shape, dim, kMxBlock);
    std::vector<Tensor> results = {
        make_tensor(q.to(dtype, Rounding::NearestEven, true).value(), source.shape),
        make_tensor(scales.value(), blocks)};
    if (options.return_stats) {
      results.push_back(make_tensor(top.value(), blocks));
      results.push_back(make_tensor(reciprocal.value(), blocks));
    }
    return results;
  });
}

Tensor dequantize_mx(In q, In scales, int64_t dim, DType dtype) {
  return record("dequantize_mx", q.where(), [&] {
    require_mx_elements(traced(q).dtype);
    const TensorState factors = traced(scales);
    if (factors.dtype != float8_e8m0) {
      reject(ErrorKind::Type, "MX scales are float8_e8m0, got ", factors.dtype,
             ". Bitcast raw bytes first");
    }
    require_rank(factors, 1);
    return dequantize(q, cast(scales, float32),
                      {.dtype = dtype, .dim = dim, .block_size = kMxBlock});
  });
}

Tensor matmul_mx(In a, In a_scale, In b, In b_scale, const MatmulOptions& options,
                 bool trans_a_scale, bool trans_b_scale) {
  return record("matmul_mx", a.where(), [&] {
    // An element has at most 4 significant bits, and bf16 has the range of f32.
    const auto widened = [](In q, bool turns, In scales, bool turns_scales, int64_t dim) {
      const auto oriented = [](In x, bool transposes) {
        require_rank(traced(x), 2);
        return transposes ? Operand(transpose(x, -2, -1)) : x;
      };
      return dequantize_mx(oriented(q, turns), oriented(scales, turns_scales), dim, bfloat16);
    };
    const Tensor left = widened(a, options.trans_a, a_scale, trans_a_scale, -1);
    const Tensor right = widened(b, options.trans_b, b_scale, trans_b_scale, -2);
    MatmulOptions rest = options;
    rest.trans_a = rest.trans_b = false;
    rest.out_dtype = options.out_dtype.value_or(float32);
    return matmul(left, right, rest);
  });
}

}  // namespace tegula
