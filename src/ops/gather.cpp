// Ops that read at computed indices.
#include <bit>

#include "ops/places.h"

namespace tegula {

using namespace ops;

namespace {

Tensor gathered(const Selection& selection, const ReadOptions& options) {
  return make_tensor(selection.read(options.mask ? std::optional(options.fill) : std::nullopt),
                     selection.shape);
}

/// The block that the table gives for each position, and the slot in it.
std::pair<Formula, Formula> look_up(const Indices& positions, In block_table, int64_t block_size,
                                    const Expr& blocks) {
  const TensorState table = traced(block_table);
  const Box& box = positions.box();
  const auto message = [&] {
    return text(
        "index and block_table must both be 1-D, or 2-D with one row for each sequence; got ",
        trace().show(box.shape), " and ", describe(table));
  };
  if (table.rank() < 1 || table.rank() > 2 || box.shape.size() != table.shape.size())
    reject(ErrorKind::Value, message());
  if (table.dtype != int32 && table.dtype != int64)
    reject(ErrorKind::Type, "block_table must be int32 or int64, got ", table.dtype);
  if (table.rank() == 2) trace().require_equal(box.shape[0], table.shape[0], message);

  const Formula position = positions.checked(positions.given(0), table.valid().back() * block_size,
                                             "the block table's positions");
  const Formula entry = (position < 0).select(position, quotient(position, block_size));
  const Formula block =
      formula(Selection::along(table, table.rank() - 1, box.shape, entry.value()).read()).to(int64);
  Indices found = positions;
  found.keep_only(position >= 0);
  return {found.checked(block, blocks, "the pool's blocks"), position - entry * block_size};
}

}  // namespace

Tensor gather(In x, int64_t dim, In index, const ReadOptions& options) {
  return record("gather", x.where(), [&] {
    return gathered(places_along(x, dim, index, options.mask).selection, options);
  });
}

Tensor index_select(In x, int64_t dim, In index, const ReadOptions& options) {
  return record("index_select", x.where(), [&] {
    return gathered(slices_at(x, dim, index, options.mask).selection, options);
  });
}

Tensor index(In x, const OperandList& indices, const ReadOptions& options) {
  return record("index", x.where(), [&] {
    return gathered(leading_places(x, indices, options.mask).selection, options);
  });
}

Tensor gather_pattern(In x, const Scalar& period, const Scalar& phase) {
  return record("gather_pattern", x.where(), [&] {
    require_rank(traced(x), 1);
    const Shape given = {integer_of(period, "period"), integer_of(phase, "phase")};
    trace().require(expr_of((phase >= 0) & (phase < period)), ErrorKind::Value, [&] {
      return text("needs 0 <= phase < period, got (period, phase) = ", trace().show(given));
    });
    return clone(subscript(x, {Ellipsis{}, Slice{phase, {}, period}}));
  });
}

Tensor paged_gather(In pool, In index, In block_table, int64_t block_size,
                    const PagedOptions& options) {
  return record("paged_gather", pool.where(), [&] {
    const TensorState source = traced(pool);
    require_rank(source, options.paged ? 2 : 1);
    const int dim = normalize_dim(options.dim, source.rank());
    if (block_size < 1 || block_size > INT32_MAX)
      reject(ErrorKind::Value, "block_size must be from 1 to 2^31 - 1, got ", block_size);
    if (options.paged && dim == 0)
      reject(ErrorKind::Value,
             "with paged=True, dim 0 holds the blocks; dim must name the token dim");
    if (options.paged) {
      trace().require_equal(source.valid()[dim], block_size, [&] {
        return text("block_size is ", block_size, ", but dim ", dim, " of ", describe(source),
                    " holds a block's tokens");
      });
    }

    Indices positions({index}, options.mask);
    if (const TensorState table = traced(block_table);
        table.rank() == 2 && positions.box().valid.size() == 2)
      positions.shrink(
          {ir::min(positions.box().valid[0], table.valid()[0]), positions.box().valid[1]});
    const Expr blocks =
        options.paged ? source.valid()[0] : ir::ceil_div(source.valid()[dim], block_size);
    const auto [block, slot] = look_up(positions, block_table, block_size, blocks);
    positions.keep_only(block >= 0);
    const Selection selection =
        options.paged
            ? token_places(source, dim, positions.box(), block.value(), slot.value())
            : Selection::replacing(
                  source, dim, positions.box(),
                  {positions
                       .checked(block * block_size + slot, source.valid()[dim], text("dim ", dim))
                       .value()});
    Tensor result = gathered(selection, {options.mask, options.fill});
    if (options.width) {
      const Expr width = sizes_of({*options.width}, "width")[0];
      trace().require(ir::at_least(selection.shape.back(), width), ErrorKind::Value, [&] {
        return text("width is ", trace().show(width), ", but there are only ",
                    trace().show(selection.shape.back()), " columns");
      });
      result = subscript(result, {Ellipsis{}, Slice{.stop = options.width}});
    }
    if (options.transpose) require_rank(traced(result), 2);
    return clone(options.transpose ? transpose(result, -2, -1) : result);
  });
}

Tensor one_hot(In x, const Scalar& num_classes, OptionalDType dtype) {
  return record("one_hot", x.where(), [&] {
    const Indices classes({x}, {});
    const Expr count = sizes_of({num_classes}, "num_classes")[0];
    Box box = classes.box();
    box.shape.push_back(count);
    box.valid.push_back(count);
    require_indexable(box.shape);
    IndexMap map = IndexMap::identity(box.valid);
    const Formula column = formula(builder().index(box.valid, map.index.back()));
    map.index.pop_back();
    const Value chosen =
        builder().reindex(classes.checked(classes.given(0), count, "the classes").value(), map);
    return make_tensor(column.eq(formula(chosen)).to(dtype.value_or(int64)).value(), box.shape);
  });
}

Tensor searchsorted(In sorted_sequence, In values, bool right) {
  return record("searchsorted", sorted_sequence.where(), [&] {
    const DType dtype = accepted_dtype(promote({sorted_sequence, values}), Takes::Numbers);
    const DType wide = ir::compute_dtype(dtype);
    const TensorState sequence = traced(sorted_sequence);
    require_rank(sequence, 1);
    Box box = broadcast({values});
    if (sequence.rank() > 1) {
      const auto rows = [](const Shape& shape) {
        return Shape(shape.begin(), shape.end() - (shape.empty() ? 0 : 1));
      };
      require_same_shape(rows(box.shape), rows(sequence.shape), [&] {
        return text("a sequence of several rows needs a row of values for each; got ",
                    describe(sequence), " and ", trace().show(box.shape));
      });
      for (int dim = 0; dim + 1 < sequence.rank(); ++dim)
        box.valid[dim] = ir::min(box.valid[dim], sequence.valid()[dim]);
    }

    // The search is unrolled. Its length goes up in steps, so that similar sizes share a kernel.
    constexpr int kStepsPerGuard = 4;
    const Expr longest = ir::upper_bound(sequence.valid().back()).value_or(sequence.valid().back());
    int steps = 1;
    while (steps < 62 && (trace().example(longest)
                              ? trace().specialize(ir::at_least(longest, int64_t{1} << steps)) != 0
                              : true))
      steps += longest.is_constant() ? 1 : kStepsPerGuard;

    const Formula wanted = formula(spread(values, box, dtype)).to(wide);
    Formula high = formula(builder().index(box.valid, sequence.valid().back()));
    Formula low = high.like(0);
    for (int step = 0; step < steps; ++step) {
      const Formula is_open = low < high;
      const Formula middle = (low + high).apply(Primitive::ShiftRight, 1);
      const Value at = is_open.select(middle, -1).value();
      const Selection probe = sequence.rank() == 1
                                  ? Selection::replacing(sequence, 0, box, {at})
                                  : Selection::along(sequence, sequence.rank() - 1, box.shape, at);
      const Formula found = formula(probe.read()).to(dtype).to(wide);
      const Formula goes_up = is_open & ~(right ? found > wanted : found >= wanted);
      low = goes_up.select(middle + 1, low);
      high = goes_up.select(high, middle);
    }
    return make_tensor(low.value(), box.shape);
  });
}

}  // namespace tegula
