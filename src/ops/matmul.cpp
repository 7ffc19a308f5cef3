// Matrix products, their epilogue, and the blocked layout.
#include <algorithm>

#include "ops/indexed.h"
#include "ops/packed_weights.h"
#include "ops/product.h"

namespace tegula {

using namespace ops;

namespace {

Shape with_matrix(Shape batch, const Expr& rows, const Expr& columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

Box batch_of(const TensorState& x) {
  return {{x.shape.begin(), x.shape.end() - 2}, {x.valid().begin(), x.valid().end() - 2}};
}

Expr from_end(const Shape& shape, size_t count) {
  return trace().resolve(shape[shape.size() - count]);
}

/// `start + a @ b` for the first column of `b`, summed over `depth`, in every column.
Value dot_products(Value a, Value b, Value start, const Expr& depth) {
  IndexMap left = IndexMap::identity(a->shape);
  left.domain.back() = depth;
  left.index = ir::axes_of(left.domain);
  IndexMap right = left;
  right.index.rbegin()[1] = std::exchange(right.index.back(), 0);
  const auto factor = [&](Value x, const IndexMap& map) {
    return formula(builder().reindex(x, map)).to(start->dtype);
  };
  const Value sums = builder().reduce(Primitive::Add, (factor(a, left) * factor(b, right)).value());
  IndexMap repeat = IndexMap::identity(start->shape);
  repeat.index.pop_back();
  return (formula(start) + formula(builder().reindex(sums, repeat))).value();
}

/// Targets spread a product's columns over their lanes, so one that has a single column is a
/// reduction. It is one too where `columns`, which counts padding, is 1 only at run time, so that
/// the bits are the same.
Value product(Value a, Value b, Value start, const Expr& columns, bool allow_tf32) {
  const Expr is_single = trace().resolve(ir::equals(columns, 1));
  const Expr& depth = a->shape.back();
  const Expr has_one = is_single * ir::min(start->shape.back(), 1);
  if (is_single == 1) return dot_products(a, b, start, depth * has_one);
  // Integer sums are exact in any order.
  const std::optional<int64_t> now =
      is_float(start->dtype) ? trace().example(is_single) : std::nullopt;
  if (now && is_single != 0) trace().prefer(*now == 1 ? is_single : 1 - is_single);
  if (now != 1) return builder().matmul(a, b, start, allow_tf32);

  // A plan must take any number of columns, so it has both sums, and one is over nothing.
  const Expr rest = depth * (1 - is_single);
  const auto shortened = [&](Value x, size_t from_end) {
    Shape shape = x->shape;
    shape[shape.size() - from_end] = rest;
    return builder().reindex(x, IndexMap::identity(shape));
  };
  return builder().matmul(shortened(a, 1), shortened(b, 2),
                          dot_products(a, b, start, depth * has_one), allow_tf32);
}

/// `start + a @ b`, for operands of two or more dims.
Tensor multiply(const TensorState& a, const TensorState& b, const std::optional<TensorState>& start,
                bool allow_tf32, const std::function<std::string()>& shapes) {
  const DType dtype = accumulator_of(a.dtype, b.dtype);
  trace().require_equal(from_end(a.shape, 1), from_end(b.shape, 2), [&] {
    return text("cannot multiply ", shapes(), ": the inner sizes ",
                trace().show(from_end(a.shape, 1)), " and ", trace().show(from_end(b.shape, 2)),
                " differ");
  });
  specialize_packing(b);
  const Box batch = broadcast_boxes({batch_of(a), batch_of(b)});
  Box box{with_matrix(batch.shape, from_end(a.shape, 2), from_end(b.shape, 1)),
          with_matrix(batch.valid, from_end(a.valid(), 2), from_end(b.valid(), 1))};
  if (start) box = broadcast_boxes({box, {start->shape, start->valid()}});

  const Shape leading(box.valid.begin(), box.valid.end() - 2);
  const Expr rows = from_end(box.valid, 2);
  const Expr columns = box.valid.back();
  const Expr depth = ir::min(from_end(a.valid(), 1), from_end(b.valid(), 2));
  const auto operand = [&](const TensorState& x, const Shape& sizes, const Shape& valid,
                           const Expr& m, const Expr& n) {
    return spread(
        widened_operand(x),
        {with_matrix(sizes, from_end(x.shape, 2), from_end(x.shape, 1)), with_matrix(valid, m, n)});
  };
  const Value left = operand(a, batch.shape, leading, rows, depth);
  const Value first = start ? spread(*start, box) : builder().constant(dtype, box.valid, 0);
  if (b.rank() > 2 || a.rank() == 2) {
    const Value right = operand(b, batch.shape, leading, depth, columns);
    return make_tensor(product(left, right, first, box.shape.back(), allow_tf32), box.shape);
  }
  // Batches that share `b` are one tall matrix, whose tiles read it far less often.
  const Expr all_rows = ir::element_count(leading) * rows;
  const Value sums = product(reshaped(left, {all_rows, depth}), operand(b, {}, {}, depth, columns),
                             reshaped(first, {all_rows, columns}), box.shape.back(), allow_tf32);
  return make_tensor(reshaped(sums, box.valid), box.shape);
}

void require_shape(const TensorState& acc, DType dtype, const Shape& shape) {
  if (acc.dtype != dtype)
    reject(ErrorKind::Type, "acc must have the accumulator's dtype, ", dtype, ", got ", acc.dtype);
  const auto message = [&] {
    return text("acc must have the result's shape, ", trace().show(shape), ", got ",
                trace().show(acc.shape));
  };
  require_same_shape(acc.shape, shape, message);
}

/// `operand` in `dtype`, checked not to enlarge `sums`.
Operand fitted(std::string_view name, In operand, const Tensor& sums, DType dtype) {
  if (!is_float(dtype) && is_float(promote({operand}))) {
    reject(ErrorKind::Type, name, " is a float, but the sums are ", dtype,
           ". Give an integer, or pass it as post_bias with a scale");
  }
  if (operand.scalar() != nullptr) return operand;
  require_broadcasts_to(operand, name, sums);
  return cast(operand, dtype);
}

}  // namespace

void ops::require_broadcasts_to(In operand, std::string_view name, In target) {
  const Shape wanted = traced(target).shape;
  const Shape shape = broadcast({target, operand}).shape;
  const auto message = [&] {
    return text(name, " ", describe(traced(operand)), " does not broadcast to the result's shape ",
                trace().show(wanted));
  };
  if (shape.size() != wanted.size()) reject(ErrorKind::Value, message());
  for (size_t dim = 0; dim < shape.size(); ++dim)
    trace().require_equal(shape[dim], wanted[dim], message);
}

TensorState ops::widened_operand(const TensorState& x) {
  if (!is_storage_only(x.dtype)) return x;
  const DType wide = is_float(x.dtype) ? bfloat16 : ir::integer_dtype(1, !is_unsigned(x.dtype));
  return make_tensor(builder().cast(read(x), wide), x.shape).state();
}

DType ops::accumulator_of(DType a, DType b) {
  const auto is_narrow = [](DType dtype) {
    return itemsize(dtype) == 1 && dtype != bool_ && dtype != float8_e8m0;
  };
  const bool both_narrow = is_narrow(a) && is_narrow(b) && is_float(a) == is_float(b);
  if (both_narrow || (a == b && is_float(a) && !is_storage_only(a))) return ir::compute_dtype(a);
  reject(ErrorKind::Type,
         "takes two floats of one dtype, any mix of 8- and 4-bit integers, or any mix of signed 8- "
         "and 4-bit floats; got ",
         a, " and ", b, ". Cast or dequantize them first");
}

Tensor ops::finish_product(const Tensor& sums, DType operand, OptionalDType out_dtype,
                           const Epilogue& epilogue) {
  const DType of_integers = epilogue.scale ? float32 : int32;
  const DType of_floats = is_storage_only(operand) ? float32 : operand;
  return requantize(sums, out_dtype.value_or(is_float(operand) ? of_floats : of_integers),
                    epilogue);
}

Tensor requantize(In acc, DType dtype, const Epilogue& epilogue) {
  return record("requantize", acc.where(), [&] {
    Tensor sums = cast(acc, accepted_dtype(promote({acc}), Takes::Numbers));
    const DType real = sums.dtype() == float64 ? float64 : float32;
    if (epilogue.bias) sums = sums + fitted("bias", *epilogue.bias, sums, sums.dtype());
    if (epilogue.scale) sums = cast(sums, real) * fitted("scale", *epilogue.scale, sums, real);
    if (epilogue.post_bias) {
      if (!is_float(sums.dtype()) && is_float(promote({*epilogue.post_bias})))
        sums = cast(sums, real);
      sums = sums + fitted("post_bias", *epilogue.post_bias, sums, sums.dtype());
    }
    if (epilogue.relu) sums = relu(sums);
    return cast(sums, dtype, Rounding::NearestEven, is_integer(dtype) || is_storage_only(dtype));
  });
}

Tensor matmul(In a, In b, const MatmulOptions& options) {
  return record("matmul", a.where(), [&] {
    const auto matrix = [](In x, bool transposes, int64_t new_dim) {
      require_rank(traced(x), transposes ? 2 : 1);
      if (transposes) return traced(transpose(x, -2, -1));
      return traced(x.tensor()->ndim() == 1 ? unsqueeze(x, new_dim) : x);
    };
    const TensorState left = matrix(a, options.trans_a, 0);
    const TensorState right = matrix(b, options.trans_b, 1);
    // A vector counts as one row or one column, which the result then lacks.
    const bool lacks_rows = a.tensor()->ndim() == 1;
    const bool lacks_columns = b.tensor()->ndim() == 1;

    std::optional<TensorState> start;
    if (options.acc) {
      Shape shape = broadcast_boxes({batch_of(left), batch_of(right)}).shape;
      if (!lacks_rows) shape.push_back(from_end(left.shape, 2));
      if (!lacks_columns) shape.push_back(right.shape.back());
      require_shape(traced(*options.acc), accumulator_of(left.dtype, right.dtype), shape);
      const Operand columns = lacks_columns ? unsqueeze(*options.acc, -1) : *options.acc;
      start = traced(lacks_rows ? unsqueeze(columns, -2) : columns);
    }
    const bool may_lose_bits =
        left.dtype == float32 || left.dtype == float8_e4m3fn || left.dtype == float8_e5m2;
    Tensor sums = multiply(left, right, start, options.allow_tf32 && may_lose_bits, [&] {
      return text(describe(traced(a)), options.trans_a ? " transposed" : "", " by ",
                  describe(traced(b)), options.trans_b ? " transposed" : "");
    });
    if (lacks_rows) sums = squeeze(sums, -2);
    if (lacks_columns) sums = squeeze(sums, -1);
    const Tensor result =
        finish_product(sums, left.dtype, options.out_dtype,
                       {options.bias, options.scale, options.post_bias, options.relu});
    return options.out_layout == Layout::Blocked ? to_blocked(result) : result;
  });
}

Tensor head_matmul(In a, In b, OptionalDType out_dtype) {
  return record("head_matmul", a.where(), [&] {
    const TensorState left = traced(a);
    const TensorState right = traced(b);
    const auto message = [&] {
      return text("needs shapes [m, heads, k] and [heads, k, n], got ", describe(left), " and ",
                  describe(right));
    };
    if (left.rank() != 3 || right.rank() != 3) reject(ErrorKind::Value, message());
    trace().require_equal(left.shape[1], right.shape[0], message);
    trace().require_equal(left.shape[2], right.shape[1], message);
    return clone(transpose(matmul(transpose(a, 0, 1), b, {.out_dtype = out_dtype}), 0, 1));
  });
}

Tensor to_blocked(In x, const OptionalSizes& block) {
  return record("to_blocked", x.where(), [&] {
    const TensorState source = traced(x);
    require_rank(source, 2);
    const Shape sides = block ? integers_of(*block, "block")
                              : Shape{16, std::max(16, 256 / ir::bit_width(source.dtype))};
    const auto is_positive = [](const Expr& side) { return trace().specialize(side) > 0; };
    if (sides.size() != 2 || !std::ranges::all_of(sides, is_positive))
      reject(ErrorKind::Value, "block must be two positive sizes, got ", trace().show(sides));
    const Expr height = trace().specialize(sides[0]);
    const Expr width = trace().specialize(sides[1]);
    require_indexable({height, width});

    const Expr across = ir::ceil_div(from_end(source.shape, 1), width);
    const Expr down = ir::ceil_div(from_end(source.shape, 2), height);
    const Box batch = batch_of(source);
    IndexMap map =
        IndexMap::identity(with_matrix(with_matrix(batch.valid, across, down), height, width));
    const size_t lead = batch.valid.size();
    map.index = with_matrix({map.index.begin(), map.index.end() - 4},
                            map.index[lead + 1] * height + map.index[lead + 2],
                            map.index[lead] * width + map.index[lead + 3]);
    for (const size_t dim : {lead, lead + 1})
      map.require_nonnegative(source.valid()[dim] - 1 - map.index[dim]);
    const Value zero = builder().constant(source.dtype, map.domain, 0);
    return make_tensor(builder().reindex_or(read(source), map, zero),
                       with_matrix(with_matrix(batch.shape, across, down), height, width));
  });
}

Tensor from_blocked(In y, const Sizes& shape) {
  return record("from_blocked", y.where(), [&] {
    const TensorState source = traced(y);
    require_rank(source, 4);
    const Shape sizes = sizes_of(shape, "shape");
    const auto message = [&] {
      return text("shape must be the (M, N) that ", describe(source),
                  " holds as [..., ceil(N / c), ceil(M / r), r, c], got ", trace().show(sizes));
    };
    const size_t lead = source.shape.size() - 4;
    const int64_t height = trace().specialize(source.shape[lead + 2]);
    const int64_t width = trace().specialize(source.shape[lead + 3]);
    if (sizes.size() != 2 || height == 0 || width == 0) reject(ErrorKind::Value, message());
    trace().require_equal(source.shape[lead], ir::ceil_div(sizes[1], width), message);
    trace().require_equal(source.shape[lead + 1], ir::ceil_div(sizes[0], height), message);
    for (size_t dim = lead; dim < source.shape.size(); ++dim) {
      trace().require_equal(source.valid()[dim], source.shape[dim], [&] {
        return text("every block of ", describe(source), " must be valid. Use tg.fill_pad first");
      });
    }

    const auto leading = [&](const Shape& all) { return Shape(all.begin(), all.end() - 4); };
    IndexMap map = IndexMap::identity(with_matrix(leading(source.valid()), sizes[0], sizes[1]));
    const Expr row = map.index[lead];
    const Expr column = map.index[lead + 1];
    map.index.resize(lead);
    map.index = with_matrix(
        with_matrix(map.index, ir::floor_div(column, width), ir::floor_div(row, height)),
        ir::mod(row, height), ir::mod(column, width));
    return make_tensor(builder().reindex(read(source), map),
                       with_matrix(leading(source.shape), sizes[0], sizes[1]));
  });
}

}  // namespace tegula
