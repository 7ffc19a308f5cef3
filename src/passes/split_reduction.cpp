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

/// Reduces a whole buffer, whose first `moved` dims go to the end, over the last of those.
Value reduce_buffer(Builder& builder, const Statement& reduction, int buffer, int moved) {
  const Shape shape = builder.program().buffers[buffer].shape;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + moved, order.end());
  const Value rows = builder.load(buffer, IndexMap::permutation(shape, order));
  return builder.reduce(reduction.reduce->primitive, rows, Order::Lanes);
}

/// The statement that stores the results of the chunks, and the one that totals them.
std::vector<Statement> finish_chunks(Builder& builder, const Statement& reduction, Value per_chunk,
                                     bool chunks_are_first) {
  const int buffer = add_temporary(builder, reduction, per_chunk->shape);
  const Node* chunks = builder.store(buffer, IndexMap::identity(per_chunk->shape), per_chunk);
  const Value total = reduce_buffer(builder, reduction, buffer, chunks_are_first ? 1 : 0);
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
  return finish_chunks(builder, reduction, builder.reduce(primitive, chunks, Order::Lanes), true);
}

std::vector<Statement> split_by_lanes(Builder& builder, const Statement& reduction,
                                      ReductionTree tree) {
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
                                        .buffer = partials});

  // With the kept dims first, the last two statements have the same rows and share a kernel.
  std::vector<Statement> statements =
      finish_chunks(builder, reduction, reduce_buffer(builder, reduction, partials, 2), false);
  statements.insert(statements.begin(), Statement(*accumulate));
  return statements;
}

}  // namespace tegula::passes
