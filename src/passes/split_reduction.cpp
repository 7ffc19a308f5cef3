#include "passes/split_reduction.h"

#include <algorithm>
#include <numeric>

namespace tegula::passes {

using namespace ir;

namespace {

Shape joined(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

int add_temporary(Builder& builder, const Statement& reduction, const Shape& shape) {
  return builder.program().add_buffer(Buffer::Kind::Temporary, reduction.source->dtype, shape);
}

/// A whole buffer, whose first `moved` dims go to the end.
Value load_rotated(Builder& builder, int buffer, int moved) {
  const Shape shape = builder.program().buffers[buffer].shape;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + moved, order.end());
  return builder.load(buffer, IndexMap::permutation(shape, order));
}

Value reduce_lanes(Builder& builder, const Statement& reduction, Value rows) {
  return builder.reduce(reduction.reduce->primitive, rows, Order::Lanes);
}

/// `partials` are [..., chunks, lanes]. Unless `has_partials`, there is one chunk at most, and the
/// rows of `source` take the place of its lanes.
Value partials_or_rows(Builder& builder, Value partials, Value source, const Expr& has_partials,
                       int64_t chunk) {
  if (has_partials == 1) return partials;
  Shape domain = partials->shape;
  domain.back() = choose(has_partials, domain.back(), source->shape.back());
  IndexMap to_partials = IndexMap::identity(domain);
  IndexMap to_rows = to_partials;
  to_partials.require_nonnegative(has_partials - 1);
  // The chunk is 0. Left out, it would make this a broadcast, for which the rows would be stored.
  to_rows.index.back() = to_rows.index.back() + to_rows.index.rbegin()[1] * chunk;
  to_rows.index.erase(to_rows.index.end() - 2);
  to_rows.require_nonnegative(-has_partials);
  return builder.reindex_or(partials, to_partials, builder.reindex(source, to_rows));
}

/// The statement that stores the total of each of `rows` in a new temporary.
Statement store_totals(Builder& builder, const Statement& reduction, Value rows) {
  const Value totals = reduce_lanes(builder, reduction, rows);
  const int buffer = add_temporary(builder, reduction, totals->shape);
  return Statement(*builder.store(buffer, IndexMap::identity(totals->shape), totals));
}

/// The statement that takes the reduction's place, given the results of its chunks.
Statement total_of_chunks(Builder& builder, const Statement& reduction, Value per_chunk) {
  return Statement(*builder.copy(*reduction.root, {reduce_lanes(builder, reduction, per_chunk)}));
}

}  // namespace

std::vector<Statement> split_by_chunks(Builder& builder, const Statement& reduction,
                                       ReductionTree tree, bool spares_single_chunk) {
  builder.set_origin(reduction.reduce->origin);
  const Expr& length = reduction.domain().back();
  const Expr is_split = spares_single_chunk ? at_least(length, tree.chunk + 1) : 1;
  const Expr chunk_length = min(length, tree.chunk);
  const Shape domain =
      joined(joined({is_split * ceil_div(length, tree.chunk)}, reduction.kept()), {chunk_length});
  const std::vector<Expr> axes = axes_of(domain);
  IndexMap map{domain, {axes.begin() + 1, axes.end()}};
  map.index.back() = axes.front() * tree.chunk + axes.back();
  map.require_nonnegative(length - 1 - map.index.back());

  const Primitive primitive = reduction.reduce->primitive;
  const DType dtype = reduction.source->dtype;
  const Value identity = builder.constant(dtype, domain, identity_of(primitive, dtype));
  const Statement chunks =
      store_totals(builder, reduction, builder.reindex_or(reduction.source, map, identity));
  const Value per_chunk = load_rotated(builder, chunks.root->buffer, 1);
  if (is_split == 1) return {chunks, total_of_chunks(builder, reduction, per_chunk)};

  // Either this reduction or that of the chunks is empty, so neither has a choice in its loop.
  const Shape& kept = reduction.kept();
  const IndexMap unsplit = IndexMap::identity(joined(kept, {(1 - is_split) * chunk_length}));
  const Statement single =
      store_totals(builder, reduction, builder.reindex(reduction.source, unsplit));
  IndexMap to_chunks = IndexMap::identity(joined(kept, {max(domain.front(), 1)}));
  IndexMap to_single = to_chunks;
  to_chunks.require_nonnegative(is_split - 1);
  to_single.index.pop_back();
  const Value either =
      builder.reindex_or(per_chunk, to_chunks, builder.load(single.root->buffer, to_single));
  return {chunks, single, total_of_chunks(builder, reduction, either)};
}

std::vector<Statement> split_by_lanes(Builder& builder, const Statement& reduction,
                                      ReductionTree tree, int64_t least_rows) {
  builder.set_origin(reduction.reduce->origin);
  const Expr& length = reduction.domain().back();
  const int partials = add_temporary(
      builder, reduction,
      joined({ceil_div(length, tree.chunk), min(length, tree.lanes)}, reduction.kept()));

  std::vector<int> reduced_first(reduction.domain().size());
  std::iota(reduced_first.begin(), reduced_first.end(), -1);
  reduced_first.front() = static_cast<int>(reduction.kept().size());
  const Value rows =
      builder.reindex(reduction.source, IndexMap::permutation(reduction.domain(), reduced_first));
  IndexMap place = IndexMap::identity(rows->shape);
  const Expr row = place.index.front();
  place.index.front() = mod(row, tree.lanes);
  place.index.insert(place.index.begin(), floor_div(row, tree.chunk));
  const Node* accumulate = builder.add({.op = Op::Accumulate,
                                        .dtype = rows->dtype,
                                        .shape = rows->shape,
                                        .operands = {rows},
                                        .primitive = reduction.reduce->primitive,
                                        .map = place,
                                        .buffer = partials,
                                        .condition = at_least(length, least_rows)});

  // With the kept dims first, the last two statements have the same rows and share a kernel.
  const Value lanes = partials_or_rows(builder, load_rotated(builder, partials, 2),
                                       reduction.source, accumulate->condition, tree.chunk);
  const Statement chunks = store_totals(builder, reduction, lanes);
  return {Statement(*accumulate), chunks,
          total_of_chunks(builder, reduction, load_rotated(builder, chunks.root->buffer, 0))};
}

}  // namespace tegula::passes
