#include "passes/split_reduction.h"

#include <algorithm>
#include <numeric>

#include "passes/direction.h"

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

/// Puts the kept dims, which are the last of `buffer`, in the order of the data, so that those
/// which are one dim there stay one.
void lay_out_as_data(Program& program, int buffer, const Statement& reduction, const Sizes& sizes) {
  const size_t kept = reduction.kept().size();
  const auto leading = static_cast<int>(program.buffers[buffer].shape.size() - kept);
  std::vector<int> order(leading);
  std::iota(order.begin(), order.end(), 0);
  for (const int dim : memory_order(program, reduction.reads, kept, sizes))
    order.push_back(leading + dim);
  program.buffers[buffer].lay_out(canonical_order(order));
}

/// A whole buffer, whose first `moved` dims go to the end.
Value load_rotated(Builder& builder, int buffer, int moved) {
  const Shape shape = builder.program().buffers[buffer].shape;
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + moved, order.end());
  return builder.load(buffer, IndexMap::permutation(shape, order));
}

/// The statement that stores the total of each of `rows` in a new temporary.
Statement store_totals(Builder& builder, const Statement& reduction, Value rows, int64_t lanes) {
  const Value totals = builder.reduce(reduction.reduce->primitive, rows, {lanes});
  const int buffer = add_temporary(builder, reduction, totals->shape);
  return Statement(*builder.store(buffer, IndexMap::identity(totals->shape), totals));
}

/// The statement that takes the reduction's place, given the totals of its parts.
Statement total_of(Builder& builder, const Statement& reduction, Value parts, ReductionTree tree) {
  return Statement(*builder.copy(
      *reduction.root, {builder.reduce(reduction.reduce->primitive, parts, {tree.lanes})}));
}

/// The same for parts of the reduced dim. The domain of `map` is those parts, the kept dims and the
/// elements of a part, and its index is just their position. What lies past the end is the
/// identity.
Statement store_parts(Builder& builder, const Statement& reduction, IndexMap map, int64_t lanes,
                      const Sizes& sizes) {
  map.require_nonnegative(reduction.domain().back() - 1 - map.index[0]);
  const std::vector<Expr> axes = axes_of(map.domain);
  map.index.insert(map.index.begin(), axes.end() - 1 - std::ssize(reduction.kept()),
                   axes.end() - 1);
  const DType dtype = reduction.source->dtype;
  const Value identity =
      builder.constant(dtype, map.domain, identity_of(reduction.reduce->primitive, dtype));
  const Statement parts =
      store_totals(builder, reduction, builder.reindex_or(reduction.source, map, identity), lanes);
  lay_out_as_data(builder.program(), parts.root->buffer, reduction, sizes);
  return parts;
}

/// `first`, which leaves a total for each chunk and branch, and the statements that finish those.
std::vector<Statement> with_totals_of_branches(Builder& builder, const Statement& reduction,
                                               const Statement& first, ReductionTree tree) {
  const Value branches = load_rotated(builder, first.root->buffer, 2);
  const Shape parts(branches->shape.end() - 2, branches->shape.end());
  if (tree.fold == Fold::Neighbours && proves_nonnegative(tree.lanes - element_count(parts))) {
    // The folding of the branches goes straight on to that of the chunks.
    IndexMap all = IndexMap::identity(joined(reduction.kept(), {element_count(parts)}));
    const std::vector<Expr> place = unflatten_index(all.index.back(), parts);
    all.index.back() = place[0];
    all.index.push_back(place[1]);
    return {first, total_of(builder, reduction, builder.reindex(branches, all), tree)};
  }
  // With the kept dims first, the last two statements have the same rows and share a kernel.
  const Statement chunks = store_totals(builder, reduction, branches, tree.lanes);
  return {first, chunks,
          total_of(builder, reduction, load_rotated(builder, chunks.root->buffer, 0), tree)};
}

/// The chunks of the reduced dim, and the branches of each.
Shape branches_of(const Statement& reduction, ReductionTree tree, int64_t width) {
  const Expr& length = reduction.domain().back();
  return {ceil_div(length, tree.chunk), ceil_div(min(length, tree.lanes), width)};
}

}  // namespace

std::vector<Statement> split_by_chunks(Builder& builder, const Statement& reduction,
                                       ReductionTree tree, const Sizes& sizes) {
  builder.set_origin(reduction.reduce->origin);
  const Expr& length = reduction.domain().back();
  const Shape domain =
      joined(joined({ceil_div(length, tree.chunk)}, reduction.kept()), {min(length, tree.chunk)});
  const std::vector<Expr> axes = axes_of(domain);
  const Statement chunks = store_parts(
      builder, reduction, {domain, {axes.front() * tree.chunk + axes.back()}}, tree.lanes, sizes);
  return {chunks,
          total_of(builder, reduction, load_rotated(builder, chunks.root->buffer, 1), tree)};
}

std::vector<Statement> split_by_branches(Builder& builder, const Statement& reduction,
                                         ReductionTree tree, int64_t width, const Sizes& sizes) {
  builder.set_origin(reduction.reduce->origin);
  const Expr& length = reduction.domain().back();
  // A constant lets a tile keep its branch in local memory.
  const Expr turns = sizes.of(length) >= tree.chunk ? tree.chunk / tree.lanes
                                                    : ceil_div(min(length, tree.chunk), tree.lanes);
  const Shape domain =
      joined(joined(branches_of(reduction, tree, width), reduction.kept()), {turns * width});
  const std::vector<Expr> axes = axes_of(domain);
  const Expr position = axes[0] * tree.chunk + floor_div(axes.back(), width) * tree.lanes +
                        axes[1] * width + mod(axes.back(), width);
  return with_totals_of_branches(
      builder, reduction, store_parts(builder, reduction, {domain, {position}}, width, sizes),
      tree);
}

std::vector<std::vector<Statement>> splits_by_dims(Builder& builder, const Statement& reduction,
                                                   const Sizes& sizes) {
  if (reduction.reduce == nullptr || reduction.recurrence != nullptr ||
      is_float(reduction.reduce->dtype))
    return {};
  Shape parts;
  for (const Access& read : reduction.reads) {
    Shape own = parts_of_last_dim(builder.program(), read, sizes);
    if (own.size() > parts.size()) parts = std::move(own);
  }
  if (parts.size() < 2) return {};
  const Value elements =
      Rebuilder(builder, reduction, Rebuilder::Broadcasts::Keep)
          .at(reduction.source, with_last_dim_in_parts(reduction.domain(), parts));
  const Shape& kept = reduction.kept();
  std::vector<int> order =
      memory_order(builder.program(), reads_behind(elements), elements->shape.size(), sizes);
  const auto reduced =
      std::ranges::stable_partition(order, [&](int dim) { return dim < std::ssize(kept); });
  std::iota(order.begin(), reduced.begin(), 0);

  builder.set_origin(reduction.reduce->origin);
  const auto totals = [&](Value value, size_t last_dims) {
    const auto cut = value->shape.end() - static_cast<ptrdiff_t>(last_dims);
    const Shape row(cut, value->shape.end());
    IndexMap rows = IndexMap::identity({value->shape.begin(), cut});
    rows.domain.push_back(element_count(row));
    std::ranges::copy(unflatten_index(axes_of(rows.domain).back(), row),
                      std::back_inserter(rows.index));
    return builder.reduce(reduction.reduce->primitive, builder.reindex(value, rows));
  };
  const auto in_order = [&] {
    return builder.reindex(elements, IndexMap::permutation(elements->shape, order));
  };
  const auto in_two_steps = [&](size_t first_dims) {
    const Value some = totals(in_order(), first_dims);
    const int buffer = add_temporary(builder, reduction, some->shape);
    const IndexMap whole = IndexMap::identity(some->shape);
    const Statement first(*builder.store(buffer, whole, some));
    lay_out_as_data(builder.program(), buffer, first, sizes);
    const Value rest = totals(builder.load(buffer, whole), parts.size() - first_dims);
    return std::vector{first, Statement(*builder.copy(*reduction.root, {rest}))};
  };
  std::vector<std::vector<Statement>> forms = {
      {Statement(*builder.copy(*reduction.root, {totals(in_order(), parts.size())}))}};
  for (size_t count = 1; count < parts.size(); ++count) forms.push_back(in_two_steps(count));
  std::ranges::rotate(reduced, reduced.begin() + 1);
  forms.push_back(in_two_steps(1));
  return forms;
}

std::vector<Statement> split_by_lanes(Builder& builder, const Statement& reduction,
                                      ReductionTree tree, int64_t width, const Sizes& sizes) {
  builder.set_origin(reduction.reduce->origin);
  const int partials = add_temporary(builder, reduction,
                                     joined(branches_of(reduction, tree, width), reduction.kept()));
  lay_out_as_data(builder.program(), partials, reduction, sizes);

  std::vector<int> reduced_first(reduction.domain().size());
  std::iota(reduced_first.begin(), reduced_first.end(), -1);
  reduced_first.front() = static_cast<int>(reduction.kept().size());
  const Value rows =
      builder.reindex(reduction.source, IndexMap::permutation(reduction.domain(), reduced_first));
  IndexMap place = IndexMap::identity(rows->shape);
  const Expr row = place.index.front();
  place.index.front() = floor_div(mod(row, tree.lanes), width);
  place.index.insert(place.index.begin(), floor_div(row, tree.chunk));
  const Node* accumulate = builder.add({.op = Op::Accumulate,
                                        .dtype = rows->dtype,
                                        .shape = rows->shape,
                                        .operands = {rows},
                                        .primitive = reduction.reduce->primitive,
                                        .order = {width},
                                        .map = place,
                                        .buffer = partials});
  return with_totals_of_branches(builder, reduction, Statement(*accumulate), tree);
}

}  // namespace tegula::passes
