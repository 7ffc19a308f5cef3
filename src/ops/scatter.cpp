// Ops that write at computed indices.
#include "ops/places.h"

namespace tegula {

using namespace ops;

namespace {

void require_dtype(In values, DType dtype) {
  if (values.tensor() != nullptr && values.tensor()->dtype() != dtype)
    reject(ErrorKind::Type, "the values are ", values.tensor()->dtype(), " but the target is ",
           dtype, ". Cast them first");
}

Selection last_only(const Places& places, const Formula& last) {
  Selection selection = places.selection;
  selection.indices[0] =
      formula(places.is_last(last)).select(formula(selection.indices[0]), -1).value();
  return selection;
}

/// Joins f32 `terms` to a tensor of halves, and rounds once for each place.
void join_in_f32(const Places& places, Value terms, Primitive join) {
  const TensorState& target = places.selection.tensor;
  const Shape& domain = places.selection.map.domain;
  const bool is_shared =
      trace().scope()->in_kernel &&
      builder().program().buffers[buffer_of(target)].kind != ir::Buffer::Kind::Local;
  // Both ways give the same bits, but only the second suits all sizes.
  const Expr is_small =
      ir::at_least(2 * ir::element_count(domain), ir::element_count(target.valid()));
  if (!is_shared && trace().example(is_small) == 1) {
    trace().prefer(is_small);
    Selection wide = places.selection;
    wide.tensor = make_tensor(builder().cast(read(target), float32), target.shape).state();
    wide.shrink(terms->shape);
    wide.write(terms, join);
    write(target, builder().cast(read(wide.tensor), target.dtype));
    return;
  }

  // Each place's total gathers at the last of its terms, so the cost is that of the terms alone.
  const Formula last = places.last_rivals();
  Formula owner = formula(places.spread(last.value()));
  for (const Value index : places.selection.indices)
    owner = (formula(index) >= 0).select(owner, -1);
  const auto with_rivals_as = [&](Shape dims, const Expr& one) {
    const auto first = dims.begin() + places.first_rival;
    dims.insert(dims.erase(first, first + places.rival_dims), one);
    return dims;
  };
  const Shape shape = with_rivals_as(domain, last.value()->shape.back());
  // Other iterations may be adding too, so a shared tensor gets the total by an atomic.
  const Formula start = is_shared ? owner.to(float32).like(join == Primitive::Add ? -0.0L : 1)
                                  : formula(places.selection.read()).to(float32);
  Selection totals{make_tensor(reshaped(start.value(), shape), shape).state(),
                   places.selection.shape,
                   {domain, with_rivals_as(ir::axes_of(domain), ir::indexed_axis(0))},
                   {owner.value()}};
  totals.shrink(terms->shape);
  totals.write(terms, join);
  last_only(places, last)
      .write(builder().cast(reshaped(read(totals.tensor), domain), target.dtype),
             is_shared ? std::optional(join) : std::nullopt);
}

/// Writes `values`, which broadcast to the selection. Of those that share a place the last is kept,
/// unless `join` takes them all, times `factor`.
void put(const Places& places, In values, std::optional<Primitive> join, bool unique,
         const std::optional<Scalar>& factor = {}) {
  Selection selection = places.selection;
  const DType dtype = selection.tensor.dtype;
  require_dtype(values, dtype);
  if (join) accepted_dtype(dtype, Takes::Numbers);
  const Box box = broadcast_boxes({{selection.shape, selection.map.domain}, broadcast({values})});
  require_same_shape(box.shape, selection.shape, [&] {
    return text("the values ", describe(traced(values)),
                " do not broadcast to the shape that the indices select, ",
                trace().show(selection.shape));
  });
  const DType wide = ir::compute_dtype(dtype);
  Formula elements = formula(spread(values, box, dtype));
  if (factor) elements = elements.to(wide) * formula(scalar_value(*factor, box.valid, wide, dtype));
  if (join && !unique && is_float(dtype) && wide != dtype)
    return join_in_f32(places, elements.to(wide).value(), *join);
  selection.shrink(box.valid);
  if (join || unique) return selection.write(elements.to(dtype).value(), join, unique);
  selection.write_last(
      elements.to(dtype).value(),
      builder().reindex(places.is_last(places.last_rivals()), IndexMap::identity(box.valid)));
}

/// `index`, valid only where `values` are, whose dims from `first` on line up with its own. An
/// index without a value is not checked, and must not win over an earlier one.
Operand valid_part(In index, In values, int first) {
  if (index.tensor() == nullptr || values.tensor() == nullptr) return index;
  const TensorState indices = traced(index);
  const TensorState source = traced(values);
  Shape limit = indices.shape;
  for (int dim = 0; dim < indices.rank(); ++dim) {
    const int other = first + dim;
    if (other >= 0 && other < source.rank() &&
        trace().resolve(source.valid()[other] - source.shape[other]) != 0)
      limit[dim] = trace().resolve(source.shape[other]) == 1 ? source.valid()[other] * limit[dim]
                                                             : source.valid()[other];
  }
  return limit == indices.shape ? index
                                : window_onto(indices, indices.shape, Shape(indices.rank()), limit);
}

int rank_of(In x) { return x.tensor() != nullptr ? x.tensor()->ndim() : 0; }

}  // namespace

Tensor scatter_(In x, int64_t dim, In index, In src, std::optional<Join> reduce,
                const WriteOptions& options) {
  return record("scatter_", x.where(), [&] {
    const Places places = places_along(x, dim, valid_part(index, src, 0), options.mask);
    Operand values = src;
    if (rank_of(src) > 0) {
      // As in PyTorch, `src` may be larger than the index.
      const TensorState source = traced(src);
      const Selection& selection = places.selection;
      const auto message = [&] {
        return text("src must have as many dims as index and be no smaller; got ", describe(source),
                    " for ", trace().show(selection.shape));
      };
      if (source.shape.size() != selection.shape.size()) reject(ErrorKind::Value, message());
      Shape valid;
      for (int d = 0; d < source.rank(); ++d)
        valid.push_back(extent_within(selection.shape[d], selection.map.domain[d], source.shape[d],
                                      source.valid()[d], message));
      values = make_view(source, IndexMap::identity(valid), selection.shape);
    }
    put(places, values,
        reduce ? std::optional(reduce == Join::Add ? Primitive::Add : Primitive::Mul)
               : std::nullopt,
        options.unique);
    return written(x);
  });
}

Tensor scatter(In x, int64_t dim, In index, In src, std::optional<Join> reduce,
               const WriteOptions& options) {
  return record("scatter", x.where(),
                [&] { return scatter_(clone(x), dim, index, src, reduce, options); });
}

Tensor index_put_(In x, const OperandList& indices, In values, bool accumulate,
                  const WriteOptions& options) {
  return record("index_put_", x.where(), [&] {
    std::vector<Operand> valid;
    const int sliced_dims = rank_of(x) - static_cast<int>(indices.size());
    for (const Operand& index : indices)
      valid.push_back(valid_part(index, values, rank_of(values) - sliced_dims - rank_of(index)));
    put(leading_places(x, valid, options.mask), values,
        accumulate ? std::optional(Primitive::Add) : std::nullopt, options.unique);
    return written(x);
  });
}

Tensor index_put(In x, const OperandList& indices, In values, bool accumulate,
                 const WriteOptions& options) {
  return record("index_put", x.where(),
                [&] { return index_put_(clone(x), indices, values, accumulate, options); });
}

Tensor index_add_(In x, int64_t dim, In index, In source, const Scalar& alpha,
                  const WriteOptions& options) {
  return record("index_add_", x.where(), [&] {
    const Places places =
        slices_at(x, dim, valid_part(index, source, normalize_dim(dim, rank_of(x))), options.mask);
    const DType dtype = places.selection.tensor.dtype;
    require_dtype(source, dtype);
    require_same_shape(traced(source).shape, places.selection.shape, [&] {
      return text("source must have shape ", trace().show(places.selection.shape), ", got ",
                  describe(traced(source)));
    });
    if (alpha.is_float() && !is_float(dtype))
      reject(ErrorKind::Type, "alpha must be an integer for ", dtype);
    put(places, source, Primitive::Add, options.unique, alpha);
    return written(x);
  });
}

Tensor index_add(In x, int64_t dim, In index, In source, const Scalar& alpha,
                 const WriteOptions& options) {
  return record("index_add", x.where(),
                [&] { return index_add_(clone(x), dim, index, source, alpha, options); });
}

Tensor scatter_update_(In cache, In index, In src, const CacheOptions& options) {
  return record("scatter_update_", cache.where(), [&] {
    const TensorState target = traced(cache);
    const TensorState source = traced(src);
    require_rank(target, 2);
    const int dim = normalize_dim(options.dim, target.rank());
    if (dim == 0) reject(ErrorKind::Value, "dim must name the token dim, which cannot be 0");
    if (options.chunk < 1 || options.chunk > INT32_MAX)
      reject(ErrorKind::Value, "chunk must be from 1 to 2^31 - 1, got ", options.chunk);
    const auto message = [&] {
      return text("src must match the cache except in its tokens",
                  options.paged ? " and its batch" : "",
                  ", and index must be [batch, ceil(tokens / chunk)]; got cache ", describe(target),
                  ", src ", describe(source), " and index ", describe(traced(index)));
    };
    if (source.rank() != target.rank()) reject(ErrorKind::Value, message());
    for (int d = options.paged ? 1 : 0; d < target.rank(); ++d) {
      if (d != dim) trace().require_equal(source.shape[d], target.shape[d], message);
    }
    require_same_shape(traced(index).shape,
                       {source.shape[0], ir::ceil_div(source.shape[dim], options.chunk)}, message);

    // One entry of the index, and of the mask, for each token.
    const Shape tokens = {source.shape[0], source.shape[dim]};
    const Shape limit = {
        options.paged ? source.valid()[0] : ir::min(source.valid()[0], target.valid()[0]),
        source.valid()[dim]};
    const auto per_token = [&](In x) {
      return window_onto(traced(repeat_interleave(x, options.chunk, 1)), tokens, {0, 0}, limit);
    };
    std::optional<Operand> mask;
    if (options.mask) mask = per_token(expand(*options.mask, index.tensor()->shape()));
    Indices starts({per_token(index)}, mask);
    const Box& box = starts.box();
    starts.keep_only(starts.given(0).ne(-1));
    const Formula within =
        formula(builder().index(box.valid, ir::mod(ir::axes_of(box.valid)[1], options.chunk)));
    // A start below -1 must not be brought into range by the tokens after it.
    const Formula wanted = (starts.given(0) < 0).select(starts.given(0), starts.given(0) + within);

    const int64_t page = options.paged ? trace().specialize(target.valid()[dim]) : 1;
    const Expr size = options.paged ? target.valid()[0] * page : target.valid()[dim];
    const Formula position =
        starts.checked(wanted, size, options.paged ? "the cache's slots" : text("dim ", dim));
    const Formula block =
        options.paged
            ? (position < 0).select(position, quotient(position, std::max<int64_t>(page, 1)))
            : position;
    Selection selection =
        token_places(target, dim, box, block.value(), (position - block * page).value());
    if (!options.paged)
      selection = Selection::along(target, dim, selection.shape, selection.indices[0]);
    const Shape rivals = options.paged ? Shape{ir::element_count(box.valid)} : box.valid;
    put({.selection = selection,
         .last_rivals =
             [&] { return last_of_its_kind(formula(reshaped(position.value(), rivals)), size); },
         .spread =
             [&](Value rows) {
               return for_each_token(reshaped(rows, box.valid), selection.map.domain, dim);
             }},
        src, {}, options.unique);
    return written(cache);
  });
}

Tensor bincount(In x, const Scalar& length, const std::optional<Operand>& weights) {
  return record("bincount", x.where(), [&] {
    if (rank_of(x) != 1) reject(ErrorKind::Value, "needs a 1-D tensor, got ", describe(traced(x)));
    const Operand amounts = weights.value_or(ones_like(x, int64));
    const DType dtype = is_float(promote({amounts})) ? promote({amounts}) : int64;
    const DType wide = ir::compute_dtype(dtype);
    return cast(index_add_(zeros({length}, wide), 0, x, cast(amounts, wide)), dtype);
  });
}

}  // namespace tegula
