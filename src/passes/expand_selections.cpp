#include "passes/expand_selections.h"

#include <bit>

#include "ir/formula.h"
#include "passes/size_classes.h"

namespace tegula::passes {

using namespace ir;

namespace {

Shape with_length(Shape shape, const Expr& length) {
  shape.back() = length;
  return shape;
}

/// The least constant that `count` is known not to exceed, as k is for the top k of a ragged tile.
std::optional<int64_t> constant_bound(const Expr& count) {
  if (count.is_constant()) return count.constant();
  if (!proves_nonnegative(INT32_MAX - count)) return std::nullopt;
  int64_t low = 0;
  for (int64_t high = INT32_MAX; low < high;) {
    const int64_t middle = (low + high) / 2;
    proves_nonnegative(middle - count) ? high = middle : low = middle + 1;
  }
  return low;
}

class Selector {
 public:
  Selector(Builder& builder, const Target& target, const Sizes& sizes, bool is_in_kernel)
      : builder_(builder), target_(target), sizes_(sizes), is_in_kernel_(is_in_kernel) {}

  /// What stands for a Sort of `keys` that keeps `count`.
  Value first(Value keys, const Expr& count, DType dtype) {
    const Shape shape = with_length(keys->shape, count);
    const Expr& length = keys->shape.back();
    if (count == 0) return builder_.constant(dtype, shape, 0);
    const std::optional<int64_t> most = count != length ? constant_bound(count) : std::nullopt;
    if (most && dtype == uint64) {
      const Selection way = target_.selection(sizes_.extent(length), *most);
      if (way.chunk > 0 && !is_in_kernel_)
        return first(first_of_chunks(keys, *most, way), count, dtype);
      if (way.by_reductions) return by_reductions({builder_, keys}, shape, *most);
    }
    const Value sorted =
        builder_.add({.op = Op::Sort,
                      .dtype = dtype,
                      .shape = count == 1 ? with_length(shape, min(length, 2)) : shape,
                      .operands = {keys}});
    return builder_.reindex(sorted, IndexMap::identity(shape));
  }

 private:
  /// The least key from some number on is the least of all after subtracting that with wrap-around.
  Value by_reductions(const Formula& keys, const Shape& shape, int64_t count) {
    const auto least = [&](const Formula& rows) {
      return rows.with(builder_.reduce(Primitive::Minimum, rows.value()));
    };
    const auto repeated = [&](const Formula& per_row, const Shape& over) {
      IndexMap map = IndexMap::identity(over);
      map.index.pop_back();
      return per_row.with(builder_.reindex(per_row.value(), map));
    };
    const Formula ranks = keys.with(builder_.index(shape, axes_of(shape).back()));
    Formula found = least(keys);
    Formula all = repeated(found, shape);
    for (int64_t rank = 1; rank < count; ++rank) {
      const Formula next = found + 1;
      found = least(keys - repeated(next, keys.value()->shape)) + next;
      all = ranks.eq(rank).select(repeated(found, shape), all);
    }
    return all.value();
  }

  /// The first `count` of each chunk, side by side. The chunks are equally long, so the last begins
  /// early, and has padding that comes after all keys where it overlaps. Its loads need no mask.
  Value first_of_chunks(Value keys, int64_t count, const Selection& way) {
    const Expr& length = keys->shape.back();
    Expr chunks = max(ceil_div(length, way.chunk), 1);
    // A power of two goes evenly into most lengths, and among most numbers of threads.
    if (chunks.is_constant() && way.alignment == 0)
      chunks = static_cast<int64_t>(std::bit_ceil<uint64_t>(chunks.constant_term()));
    const bool is_exact = chunks.is_constant() && way.alignment > 0;
    const Expr chunk = is_exact ? way.chunk : ceil_div(length, chunks);
    const int64_t step = is_exact && mod(length, way.alignment) == 0 ? way.alignment : 1;
    Shape domain = with_length(keys->shape, chunks);
    domain.push_back(chunk);
    IndexMap cut = IndexMap::identity(domain);
    const Expr due = cut.index.rbegin()[1] * chunk;
    const Expr position =
        min(floor_div(due, step), floor_div(length - chunk, step)) * step + cut.index.back();
    cut.index.pop_back();
    cut.index.back() = position;
    IndexMap own{domain, {}};
    own.require_nonnegative(position - due);
    Formula padding(builder_, builder_.constant(uint64, domain, UINT64_MAX));
    // Reductions need keys that all differ.
    if (way.by_reductions)
      padding =
          padding - padding.with(builder_.index(domain, axes_of(domain).back())).bits_as(uint64);
    const Value padded = builder_.apply(
        Primitive::Select, {builder_.mask(own), builder_.reindex(keys, cut), padding.value()});

    const Expr each = min(count, chunk);
    const Value best = Selector(builder_, target_, sizes_, true).first(padded, each, uint64);
    return builder_.reindex(
        best, IndexMap::reshape(with_length(keys->shape, chunks * each), best->shape));
  }

  Builder& builder_;
  const Target& target_;
  const Sizes& sizes_;
  /// One iteration has the whole row then, so chunks would gain nothing.
  bool is_in_kernel_;
};

}  // namespace

Program expand_selections(const Program& program, const Target& target) {
  if (!any_node(program.body, Op::Sort)) return program;
  const Sizes sizes = ample_sizes(program, target);
  Builder builder(program.empty_copy());
  const auto add = [&](Node node, bool is_in_kernel) {
    if (node.op != Op::Sort) return builder.add(std::move(node));
    return Selector(builder, target, sizes, is_in_kernel)
        .first(node.operands[0], node.shape.back(), node.dtype);
  };
  rewrite_steps(builder, program.body, [&](const Node& original, Node node) {
    if (node.op != Op::Parallel) return add(std::move(node), false);
    return builder.add_region(std::move(node), [&] {
      rewrite_nested(builder, original.body, [&](const Node& /*original*/, Node inner) {
        return add(std::move(inner), true);
      });
    });
  });
  return builder.finish();
}

}  // namespace tegula::passes
