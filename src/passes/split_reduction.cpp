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

/// The statement that stores the results of the chunks, and the one that totals them.
std::vector<Statement> finish_chunks(Builder& builder, const Statement& reduction, Value per_chunk,
                                     bool chunks_are_first) {
  const int buffer = add_temporary(builder, reduction, per_chunk->shape);
  const Node* chunks = builder.store(buffer, IndexMap::identity(per_chunk->shape), per_chunk);
  const Value total =
      reduce_lanes(builder, reduction, load_rotated(builder, buffer, chunks_are_first ? 1 : 0));
  return {Statement(*chunks), Statement(*builder.copy(*reduction.root, {total}))};
}

}  // namespace

std::vector<Statement> split_by_chunks(Builder& builder, const Statement& reduction,
                                       ReductionTree tree) {
  builder.set_origin(reduction.reduce->origin);
  const Expr& length = reduction.domain().back();
  const Shape domain =
      joined(joined({ceil_div(length, tree.chunk)}, reduction.kept()), {min(length, tree.chunk)});
  const std::vector<Expr> axes = axes_of(domain);
  IndexMap map{domain, {axes.begin() + 1, axes.end()}};
  map.index.back() = axes.front() * tree.chunk + axes.back();
  map.require_nonnegative(length - 1 - map.index.back());

  const Primitive primitive = reduction.reduce->primitive;
  const DType dtype = reduction.source->dtype;
  const Value identity = builder.constant(dtype, domain, identity_of(primitive, dtype));
  const Value chunks = builder.reindex_or(reduction.source, map, identity);
  return finish_chunks(builder, reduction, reduce_lanes(builder, reduction, chunks), true);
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
  std::vector<Statement> statements =
      finish_chunks(builder, reduction, reduce_lanes(builder, reduction, lanes), false);
  statements.insert(statements.begin(), Statement(*accumulate));
  return statements;
}

}  // namespace tegula::passes
