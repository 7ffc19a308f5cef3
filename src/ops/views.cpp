// Ops whose result aliases their source, and writing through them.
#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

template <typename Body>
auto record_view(std::string_view op, In x, const Body& body) {
  return record(op, x.where(), body, Gives::Views);
}

/// Dim k of the result is dim `order[k]` of the source; dims left out have size 1.
Tensor reorder(const TensorState& source, const std::vector<int>& order) {
  IndexMap map = IndexMap::permutation(source.valid(), order);
  for (int dim = 0; dim < source.rank(); ++dim) {
    if (std::ranges::count(order, dim) > 0) continue;
    trace().require_equal(source.valid()[dim], 1, [&] {
      return text("cannot drop dim ", dim, " of ", describe(source),
                  ": its one element is not valid");
    });
  }
  return make_view(source, map, IndexMap::permutation(source.shape, order).domain);
}

/// The elements of a dim of `size` that a slice picks.
struct Run {
  Expr first;
  Expr count;
};

Run slice_run(const Slice& slice, const Expr& size, const Expr& step, bool forward) {
  const auto position = [&](const Scalar& given) {
    const Expr bound = integer_of(given, "a slice bound");
    return within_reach(bound) + size * (1 - ir::at_least(bound, 0));
  };
  const auto run = [](const Expr& first, const Expr& span, const Expr& stride) {
    return Run{trace().abbreviate(first, false),
               trace().abbreviate(ir::ceil_div(ir::max(span, 0), stride), true)};
  };
  // Clamping on the other side matters only to an empty run, which `max` below takes care of.
  if (forward) {
    const Expr first = slice.start ? ir::max(position(*slice.start), 0) : 0;
    const Expr stop = slice.stop ? ir::min(position(*slice.stop), size) : size;
    return run(first, stop - first, step);
  }
  const Expr first = slice.start ? ir::min(position(*slice.start), size - 1) : size - 1;
  const Expr stop = slice.stop ? ir::max(position(*slice.stop), -1) : -1;
  return run(first, first - stop, -step);
}

/// As `x[-4:5]` does, whose low end counts from the valid extent while its high end stays.
bool may_grow_as_extent_shrinks(const Slice& slice, bool forward) {
  if (!slice.start || !slice.stop) return false;
  const Expr low = expr_of(forward ? *slice.start : *slice.stop);
  const Expr high = expr_of(forward ? *slice.stop : *slice.start);
  return ir::at_least(low, 0) != 1 && ir::at_least(high, 0) != 0;
}

/// Builds the view for a basic index, one entry at a time.
class Indexer {
 public:
  explicit Indexer(TensorState source) : source_(std::move(source)) {}

  void add_axis() {
    shape_.emplace_back(1);
    map_.domain.emplace_back(1);
  }

  void add_slice(const Slice& slice) {
    const Expr step = within_reach(integer_of(slice.step, "a slice step"));
    trace().require(1 - ir::equals(step, 0), ErrorKind::Value,
                    [] { return std::string("a slice step must not be zero"); });
    const bool forward = trace().specialize(ir::at_least(step, 0)) != 0;
    const Run run = slice_run(slice, next_extent(), step, forward);
    const Expr size = trace().resolve(source_.shape[map_.index.size()]);
    const Expr count = slice_run(slice, size, step, forward).count;
    shape_.push_back(may_grow_as_extent_shrinks(slice, forward) ? ir::max(count, run.count)
                                                                : count);
    map_.index.push_back(run.first +
                         step * ir::axis(static_cast<int>(map_.domain.size()), run.count));
    map_.domain.push_back(run.count);
  }

  void add_integer(const Scalar& given) {
    if (given.is_bool())
      reject(ErrorKind::Type, "a bool is not an index. Use tg.where to select by a mask");
    const Expr index = integer_of(given, "an index");
    const Expr size = next_extent();
    const Expr in_range = ir::at_least(index, -size) * (1 - ir::at_least(index, size));
    const std::string message =
        text("index {} is out of range for dim ", map_.index.size(), " of size {}");
    trace().expect(in_range, ErrorKind::Index, message, {index, size});
    map_.index.push_back(index + size * (1 - ir::at_least(index, 0)));
  }

  Tensor finish() {
    while (map_.index.size() < source_.shape.size()) add_slice({});
    return make_view(source_, map_, shape_);
  }

 private:
  Expr next_extent() const { return trace().resolve(source_.valid()[map_.index.size()]); }

  TensorState source_;
  Shape shape_;
  IndexMap map_;
};

std::vector<Tensor> pieces_of(In x, int dim, const std::vector<Expr>& sizes) {
  const TensorState source = traced(x);
  const bool whole = is_wholly_valid(source);
  std::vector<Tensor> pieces;
  Expr start;
  for (const Expr& size : sizes) {
    Box box{source.shape, source.valid()};
    box.shape[dim] = size;
    box.valid[dim] = whole ? size : ir::min(ir::max(box.valid[dim] - start, 0), size);
    IndexMap map = IndexMap::identity(box.valid);
    map.index[dim] = map.index[dim] + start;
    pieces.push_back(make_view(source, map, box.shape));
    start = start + size;
  }
  return pieces;
}

/// `count` pieces of `size`, the last taking what is left of `total`.
std::vector<Expr> even_sizes(const Expr& total, const Expr& size, int64_t count) {
  constexpr int64_t kMostPieces = 1 << 16;
  if (count > kMostPieces)
    reject(ErrorKind::Value, "would make ", count, " pieces; the limit is ", kMostPieces);
  std::vector<Expr> sizes(count, size);
  sizes.back() = total - size * (count - 1);
  return sizes;
}

std::pair<int, Expr> dim_to_split(In x, int64_t dim) {
  const TensorState source = traced(x);
  require_rank(source, 1);
  const int position = normalize_dim(dim, source.rank());
  return {position, trace().resolve(source.shape[position])};
}

}  // namespace

Tensor permute(In x, const std::vector<int64_t>& dims) {
  return record_view("permute", x, [&] {
    const TensorState source = traced(x);
    return reorder(source, permutation_of(dims, source));
  });
}

Tensor transpose(In x, int64_t dim0, int64_t dim1) {
  return record_view("transpose", x, [&] {
    const TensorState source = traced(x);
    std::vector<int> order(std::max(source.rank(), 1));
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[normalize_dim(dim0, source.rank())], order[normalize_dim(dim1, source.rank())]);
    order.resize(source.rank());
    return reorder(source, order);
  });
}

Tensor unsqueeze(In x, int64_t dim) {
  return record_view("unsqueeze", x, [&] {
    std::vector<Subscript> entries(normalize_dim(dim, traced(x).rank() + 1), Slice{});
    entries.emplace_back(NewAxis{});
    return subscript(x, entries);
  });
}

Tensor squeeze(In x, const Dims& dim) {
  return record_view("squeeze", x, [&] {
    const TensorState source = traced(x);
    const std::vector<bool> chosen = chosen_dims(dim, source.rank());
    std::vector<int> kept;
    for (int d = 0; d < source.rank(); ++d) {
      if (!chosen[d] || !trace().decide_equal(source.shape[d], 1)) kept.push_back(d);
    }
    return reorder(source, kept);
  });
}

Tensor subscript(In x, const std::vector<Subscript>& subscripts) {
  return record_view("index", x, [&] {
    const TensorState source = traced(x);
    int consumed = 0;
    int ellipses = 0;
    for (const Subscript& entry : subscripts) {
      if (std::holds_alternative<Scalar>(entry) || std::holds_alternative<Slice>(entry)) ++consumed;
      if (std::holds_alternative<Ellipsis>(entry)) ++ellipses;
    }
    if (ellipses > 1) reject(ErrorKind::Index, "an index can hold only one ellipsis");
    if (consumed > source.rank()) {
      reject(ErrorKind::Index, consumed, " indices are too many for ", describe(source));
    }
    Indexer indexer(source);
    for (const Subscript& entry : subscripts) {
      if (const auto* index = std::get_if<Scalar>(&entry)) indexer.add_integer(*index);
      if (const auto* slice = std::get_if<Slice>(&entry)) indexer.add_slice(*slice);
      if (std::holds_alternative<NewAxis>(entry)) indexer.add_axis();
      if (std::holds_alternative<Ellipsis>(entry)) {
        for (int dim = consumed; dim < source.rank(); ++dim) indexer.add_slice({});
      }
    }
    return indexer.finish();
  });
}

Tensor view(In x, const Sizes& shape, const Sizes& offsets, const OptionalSizes& valid_shape) {
  return record_view("view", x, [&] {
    const TensorState source = traced(x);
    Shape window = sizes_of(shape, "shape");
    // A tile's size decides where it lives, so it must be known.
    for (Expr& size : window) {
      if (trace().scope()->in_kernel && trace().example(size)) size = trace().specialize(size);
    }
    const Shape starts = offsets_of(offsets);
    const Shape limit = valid_shape ? sizes_of(*valid_shape, "valid_shape") : window;
    for (const Shape* given : {&std::as_const(window), &starts, &limit}) {
      if (given->size() == source.shape.size()) continue;
      reject(ErrorKind::Value, "shape, offsets and valid_shape need one entry for each dim of ",
             describe(source), ", got ", trace().show(*given));
    }
    return window_onto(source, window, starts, limit);
  });
}

std::vector<Tensor> split(In x, const Scalar& size, int64_t dim) {
  return record_view("split", x, [&] {
    const auto [position, total] = dim_to_split(x, dim);
    const Expr each = sizes_of({size}, "the split size")[0];
    trace().require(ir::at_least(each, ir::min(total, 1)), ErrorKind::Value,
                    [] { return std::string("the split size can be 0 only for a dim of size 0"); });
    const int64_t count = trace().specialize(ir::max(ir::ceil_div(total, ir::max(each, 1)), 1));
    return pieces_of(x, position, even_sizes(total, each, count));
  });
}

std::vector<Tensor> split(In x, const Sizes& sizes, int64_t dim) {
  return record_view("split", x, [&] {
    const auto [position, extent] = dim_to_split(x, dim);
    const Expr total = extent;
    const Shape each = sizes_of(sizes, "the split sizes");
    for (const Expr& size : each) require_indexable({size});
    trace().require_equal(std::accumulate(each.begin(), each.end(), Expr()), total, [&] {
      return text("sizes ", trace().show(each), " must add up to ", trace().show(total));
    });
    return pieces_of(x, position, each);
  });
}

std::vector<Tensor> chunk(In x, int64_t chunks, int64_t dim) {
  return record_view("chunk", x, [&] {
    if (chunks < 1) reject(ErrorKind::Value, "chunks must be at least 1, got ", chunks);
    const auto [position, total] = dim_to_split(x, dim);
    const Expr each = ir::ceil_div(total, within_reach(chunks));
    // As in PyTorch, a short dim gives fewer pieces, but an empty one gives them all.
    const Expr count =
        ir::choose(ir::equals(total, 0), chunks, ir::ceil_div(total, ir::max(each, 1)));
    return pieces_of(x, position, even_sizes(total, each, trace().specialize(count)));
  });
}

Tensor copy_(In dst, In src) {
  return record("copy_", dst.where(), [&] {
    Tensor result = written(dst);
    const TensorState target = traced(result);
    const Box box = broadcast({dst, src});
    require_same_shape(box.shape, target.shape, [&] {
      return text("cannot write shape ", trace().show(box.shape), " to ", describe(target));
    });
    trace().running_results().note_write(write(target, spread(src, box, target.dtype)),
                                         target.valid());
    return result;
  });
}

Tensor ops::assign(In dst, In src) {
  return record("copy_", dst.where(), [&] {
    Operand source = src;
    while (source.tensor() != nullptr && source.tensor()->ndim() > dst.tensor()->ndim() &&
           source.tensor()->size(0) == 1)
      source = squeeze(source, 0);
    return copy_(dst, source);
  });
}

Tensor update_(In dst, In result) {
  return record("copy_", dst.where(), [&] {
    const DType to = promote({dst});
    const DType from = promote({result});
    if ((is_float(from) && !is_float(to)) || (from != bool_ && to == bool_)) {
      reject(ErrorKind::Type, "the result is ", from, ", which cannot be written in place to ", to);
    }
    return copy_(dst, result);
  });
}

}  // namespace tegula
