// Shape ops that give new values.
#include <algorithm>

#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

Scalar size_scalar(const Expr& size) { return make_scalar(ir::ScalarKind::Integer, size); }

Shape resolved(Shape shape) {
  for (Expr& size : shape) size = trace().resolve(size);
  return shape;
}

/// `asked` with its -1 worked out, holding as many elements as `source`.
Shape reshaped(const TensorState& source, const Sizes& asked) {
  const Shape given = integers_of(asked, "shape");
  const auto message = [&] {
    return text("cannot reshape ", describe(source), " to ", trace().show(given),
                ": the element counts must match, with at most one -1 and no other negative size");
  };
  Shape shape = given;
  std::optional<size_t> unknown;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (!unknown && trace().example(shape[dim]) == -1 && trace().decide_equal(shape[dim], -1)) {
      unknown = dim;
      shape[dim] = 1;
    }
    trace().require(ir::at_least(shape[dim], 0), ErrorKind::Value, message);
  }
  require_indexable(shape);
  const Expr total = trace().resolve(ir::element_count(source.shape));
  if (unknown) {
    const Expr known = ir::element_count(shape);
    trace().require(ir::at_least(known, 1), ErrorKind::Value, message);
    shape[*unknown] = ir::floor_div(total, known);
  }
  trace().require_equal(ir::element_count(shape), total, message);
  return resolved(shape);
}

/// Guarded either way. What depends on tensor data counts as unequal.
bool known_equal(const Expr& a, const Expr& b) {
  return trace().example(trace().resolve(ir::equals(a, b))) && trace().decide_equal(a, b);
}

/// Whether the elements of the box `valid` come first in the row-major order of `shape`.
bool is_prefix(std::span<const Expr> valid, std::span<const Expr> shape) {
  if (shape.empty()) return true;
  if (known_equal(ir::element_count(valid.subspan(1)), ir::element_count(shape.subspan(1))))
    return true;
  return known_equal(valid[0], 1) && is_prefix(valid.subspan(1), shape.subspan(1));
}

/// Shrinks the shape `box` to hold just its first `count` elements, if they form a box.
bool shrink_to_prefix(std::span<Expr> box, const Expr& count) {
  for (size_t dim = 0; dim < box.size(); ++dim) {
    if (box[dim] == 1 && dim + 1 < box.size()) continue;
    const Expr inner = ir::element_count(box.subspan(dim + 1));
    box[dim] = ir::floor_div(count, inner);
    if (known_equal(box[dim] * inner, count)) return true;
    if (!known_equal(box[dim], 0)) return false;
    box[dim] = 1;
  }
  return false;
}

/// The valid box after a reshape, if it stays a box: in each run of dims that the reshape mixes,
/// the valid elements must come first, and fill a box of the new dims.
std::optional<Shape> reshaped_valid(const TensorState& source, const Shape& shape) {
  if (is_wholly_valid(source)) return shape;
  Shape valid = shape;
  size_t from = 0;
  size_t to = 0;
  const auto run = [](auto& dims, size_t begin, size_t end) {
    return std::span(dims).subspan(begin, end - begin);
  };
  while (from < source.shape.size() && to < shape.size()) {
    size_t from_end = from + 1;
    size_t to_end = to + 1;
    const auto old_count = [&] { return ir::element_count(run(source.shape, from, from_end)); };
    const auto new_count = [&] { return ir::element_count(run(shape, to, to_end)); };
    while (!known_equal(old_count(), new_count())) {
      const Expr is_short = trace().resolve(ir::at_least(new_count(), old_count()));
      if (!trace().example(is_short)) {
        // Sizes from tensor data cannot be matched up, but all that is left is one run.
        from_end = source.shape.size();
        to_end = shape.size();
        break;
      }
      const bool source_is_short = trace().specialize(is_short) != 0;
      size_t& end = source_is_short ? from_end : to_end;
      if (++end > (source_is_short ? source.shape : shape).size()) return std::nullopt;
    }
    const std::span<const Expr> old_valid = run(source.valid(), from, from_end);
    const Expr elements = ir::element_count(old_valid);
    if (!is_prefix(old_valid, run(source.shape, from, from_end)) && !known_equal(elements, 0))
      return std::nullopt;
    if (!shrink_to_prefix(run(valid, to, to_end), elements)) return std::nullopt;
    from = from_end;
    to = to_end;
  }
  // Dims of size 1 may be left over, whose one element need not be valid.
  for (; from < source.shape.size() && !valid.empty(); ++from)
    valid.back() = valid.back() * source.valid()[from];
  if (!known_equal(ir::element_count(valid), ir::element_count(source.valid())))
    return std::nullopt;
  return valid;
}

Tensor reindexed(const TensorState& source, const IndexMap& map, const Shape& shape) {
  return make_tensor(builder().reindex(read(source), map), shape);
}

Tensor triangle(std::string_view op, In x, const Scalar& diagonal, int side) {
  return record(op, x.where(), [&] {
    const TensorState source = traced(x);
    require_rank(source, 2);
    const Expr offset = within_reach(integer_of(diagonal, "diagonal"));
    IndexMap kept = IndexMap::identity(source.valid());
    kept.require_nonnegative((kept.index.back() - kept.index[source.rank() - 2] - offset) * side);
    return make_tensor(formula(builder().mask(kept)).select(formula(read(source)), 0).value(),
                       source.shape);
  });
}

}  // namespace

Tensor reshape(In x, const Sizes& shape, const OptionalSizes& valid_shape, bool alias) {
  return record(
      "reshape", x.where(),
      [&] {
        const TensorState source = traced(x);
        const Shape sizes = reshaped(source, shape);
        IndexMap map;
        if (valid_shape) {
          // Positions are those of the whole shapes. One that was padding before is unspecified.
          map = compose(IndexMap::identity(valid_within(valid_shape, sizes)),
                        IndexMap::reshape(sizes, resolved(source.shape)));
          for (int dim = 0; dim < source.rank() && !is_wholly_valid(source); ++dim) {
            map.require_nonnegative(source.valid()[dim] - 1 - map.index[dim]);
          }
        } else if (const std::optional<Shape> valid = reshaped_valid(source, sizes)) {
          map = IndexMap::reshape(*valid, resolved(source.valid()));
        } else if (known_equal(ir::element_count(sizes), 0)) {
          map = IndexMap::reshape(sizes, resolved(source.valid()));
        } else {
          reject(ErrorKind::Value, "the valid box ", trace().show(source.valid()), " of ",
                 describe(source), " would not be a box in shape ", trace().show(sizes),
                 ". Give valid_shape, or use fill_pad first");
        }

        if (alias) {
          if (!map.conditions.empty() || !as_strided(source, map)) {
            reject(ErrorKind::Value, "alias=True is not possible: reshaping this ",
                   describe(source), " to ", trace().show(sizes),
                   " needs a copy, since its elements are not evenly spaced");
          }
          return make_view(source, map, sizes);
        }
        const Value zero = builder().constant(source.dtype, map.domain, 0);
        Tensor result = make_tensor(builder().reindex_or(read(source), map, zero), sizes);
        result.state().storage->is_plain_reshape = true;
        return result;
      },
      alias ? Gives::Views : Gives::Values);
}

Tensor flatten(In x, int64_t start_dim, int64_t end_dim) {
  return record("flatten", x.where(), [&] {
    const TensorState source = traced(x);
    const int first = normalize_dim(start_dim, source.rank());
    const int last = normalize_dim(end_dim, source.rank());
    if (first > last) reject(ErrorKind::Value, "start_dim ", first, " comes after end_dim ", last);
    Sizes shape;
    for (int dim = 0; dim < source.rank(); ++dim) {
      const auto joined = std::span(source.shape).subspan(dim, dim == first ? last - first + 1 : 1);
      if (dim <= first || dim > last) shape.push_back(size_scalar(ir::element_count(joined)));
    }
    return reshape(x, shape.empty() ? Sizes{1} : shape);
  });
}

Tensor clone(In x) {
  return record("clone", x.where(), [&] {
    const TensorState source = traced(x);
    return make_tensor(read(source), source.shape);
  });
}

Tensor with_dim_order(In x, const std::vector<int64_t>& order) {
  return record("with_dim_order", x.where(), [&] {
    const TensorState source = traced(x);
    const ir::DimOrder dims = permutation_of(order, source);
    if (ir::bit_width(source.dtype) == 4 && !std::ranges::is_sorted(dims)) {
      reject(ErrorKind::Value, source.dtype,
             " is packed along its last dim, and can only be contiguous. Permute it instead");
    }
    const std::optional<Value> value =
        is_unwritten(source) ? std::nullopt : std::optional(read(source));
    // The store and its loads cancel unless the copy is returned, or is written later.
    const int buffer = new_buffer(source.dtype, source.valid());
    if (!trace().scope()->in_kernel) builder().program().buffers[buffer].lay_out(dims);
    const Tensor copy = buffer_tensor(buffer, source.shape);
    if (value) write(copy.state(), *value);
    return copy;
  });
}

Tensor compact(In x) {
  return record("compact", x.where(), [&] {
    const TensorState source = traced(x);
    return make_tensor(read(source), source.valid());
  });
}

Tensor fill_pad(In x, const Scalar& value) {
  return record("fill_pad", x.where(), [&] {
    const TensorState source = traced(x);
    const Value fill = scalar_value(value, source.shape, source.dtype, source.dtype);
    return make_tensor(extend(read(source), source.shape, fill), source.shape);
  });
}

Tensor expand(In x, const Sizes& shape, const OptionalSizes& valid_shape) {
  return record("expand", x.where(), [&] {
    const TensorState source = traced(x);
    const Shape asked = integers_of(shape, "shape");
    const auto message = [&] {
      return text("cannot expand ", describe(source), " to ", trace().show(asked),
                  ": only new leading dims and dims of size 1 can grow");
    };
    const int lead = static_cast<int>(asked.size()) - source.rank();
    if (lead < 0) reject(ErrorKind::Value, message());
    Shape sizes = asked;
    for (int dim = 0; dim < static_cast<int>(sizes.size()); ++dim) {
      if (dim >= lead && trace().example(sizes[dim]) == -1 &&
          trace().decide_equal(sizes[dim], -1)) {
        sizes[dim] = source.shape[dim - lead];
      }
      trace().require(ir::at_least(sizes[dim], 0), ErrorKind::Value, message);
      if (dim < lead) continue;
      const Expr& old = source.shape[dim - lead];
      const bool grows = trace().resolve(old) == 1 ||
                         (trace().example(old) == 1 && trace().example(sizes[dim]) != 1);
      trace().require_equal(old, grows ? Expr(1) : sizes[dim], message);
    }
    require_indexable(sizes);
    const Tensor model =
        make_tensor(builder().constant(bool_, valid_within(valid_shape, sizes), 0), sizes);
    const Box box = broadcast({model, x});
    return make_tensor(spread(source, box), box.shape);
  });
}

Tensor block_broadcast(In x, const Scalar& width) {
  return record("block_broadcast", x.where(), [&] {
    sizes_of({width}, "width");
    Sizes shape(traced(x).rank(), -1);
    shape.push_back(width);
    return expand(unsqueeze(x, -1), shape);
  });
}

Tensor repeat_interleave(In x, const Scalar& repeats, OptionalDim dim) {
  return record("repeat_interleave", x.where(), [&] {
    const TensorState source = traced(dim ? x : flatten(x));
    require_rank(source, 1);
    const int position = normalize_dim(dim.value_or(0), source.rank());
    const Expr count = sizes_of({repeats}, "repeats")[0];
    require_indexable({ir::element_count(source.shape), count});
    Box box{source.shape, source.valid()};
    box.shape[position] = box.shape[position] * count;
    box.valid[position] = box.valid[position] * count;
    IndexMap map = IndexMap::identity(box.valid);
    map.index[position] = ir::floor_div(map.index[position], count);
    return reindexed(source, map, box.shape);
  });
}

Tensor flip(In x, const Dims& dims) {
  return record("flip", x.where(), [&] {
    const TensorState source = traced(x);
    const std::vector<bool> chosen = chosen_dims(dims, source.rank());
    IndexMap map = IndexMap::identity(source.valid());
    for (int dim = 0; dim < source.rank(); ++dim) {
      if (chosen[dim]) map.index[dim] = source.valid()[dim] - 1 - map.index[dim];
    }
    return reindexed(source, map, source.shape);
  });
}

Tensor triu(In x, const Scalar& diagonal) { return triangle("triu", x, diagonal, 1); }
Tensor tril(In x, const Scalar& diagonal) { return triangle("tril", x, diagonal, -1); }

Tensor pad(In x, const Sizes& pad, const Scalar& value) {
  return record("pad", x.where(), [&] {
    const TensorState source = traced(x);
    const Shape amounts = sizes_of(pad, "pad");
    if (amounts.size() % 2 != 0 || amounts.size() / 2 > source.shape.size()) {
      reject(ErrorKind::Value, "pad takes a (before, after) pair for each of the last dims of ",
             describe(source), ", last dim first; got ", trace().show(amounts));
    }
    Box box{source.shape, source.valid()};
    std::vector<Expr> offsets(source.rank());
    for (size_t pair = 0; pair < amounts.size() / 2; ++pair) {
      const size_t dim = source.rank() - 1 - pair;
      offsets[dim] = amounts[2 * pair];
      for (const size_t side : {0, 1}) require_indexable({amounts[2 * pair + side]});
      box.shape[dim] = box.shape[dim] + amounts[2 * pair] + amounts[2 * pair + 1];
      box.valid[dim] = box.valid[dim] + amounts[2 * pair] + amounts[2 * pair + 1];
    }
    require_indexable(box.shape);
    const Value fill = scalar_value(value, box.valid, source.dtype, source.dtype);
    return make_tensor(extend(read(source), box.valid, fill, offsets), box.shape);
  });
}

Tensor cat(const OperandList& tensors, int64_t dim) {
  return record("cat", where_of(tensors), [&] {
    if (!tensors.empty()) require_rank(traced(tensors[0]), 1);
    const int along = tensors.empty() ? 0 : normalize_dim(dim, traced(tensors[0]).rank());
    const std::vector<TensorState> parts = same_shaped(tensors, along);
    const DType dtype = promote(tensors);
    Box box{resolved(parts[0].shape), resolved(parts[0].shape)};
    box.shape[along] = box.valid[along] = 0;
    const auto sum_of = [](const Expr& a, const Expr& b) {
      return trace().abbreviate(a + b, true);
    };
    for (const TensorState& part : parts) {
      box.shape[along] = sum_of(box.shape[along], trace().resolve(part.shape[along]));
      for (int d = 0; d < part.rank(); ++d) {
        const Expr extent = trace().resolve(part.valid()[d]);
        if (d == along) box.valid[d] = sum_of(box.valid[d], extent);
        if (d != along && !is_wholly_valid(part)) box.valid[d] = ir::min(box.valid[d], extent);
      }
    }

    // Selecting among the parts fuses with anything, but costs each element a step per part.
    constexpr size_t kMostSelects = 4;
    const bool selects = parts.size() <= kMostSelects;
    const int buffer = selects ? -1 : new_buffer(dtype, box.valid);
    Value joined = builder().constant(dtype, box.valid, 0);
    std::vector<Expr> offsets(box.valid.size());
    for (const TensorState& part : parts) {
      Shape extent = box.valid;
      extent[along] = trace().resolve(part.valid()[along]);
      IndexMap place = IndexMap::identity(extent);
      const Value elements = builder().cast(narrowed(part, place, box), dtype);
      place.index[along] = place.index[along] + offsets[along];
      if (selects) joined = extend(elements, box.valid, joined, offsets);
      if (!selects) builder().store(buffer, place, elements);
      offsets[along] = sum_of(offsets[along], extent[along]);
    }
    return selects ? make_tensor(joined, box.shape) : buffer_tensor(buffer, box.shape);
  });
}

Tensor stack(const OperandList& tensors, int64_t dim) {
  return record("stack", where_of(tensors), [&] {
    same_shaped(tensors);
    std::vector<Operand> slices;
    for (const Operand& tensor : tensors) slices.emplace_back(unsqueeze(tensor, dim));
    return cat(slices, dim);
  });
}

}  // namespace tegula
