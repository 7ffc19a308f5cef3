#include "ops/places.h"

namespace tegula::ops {
namespace {

TensorState tensor_of(In x) {
  TensorState tensor = traced(x);
  require_rank(tensor, 1);
  return tensor;
}

/// Index `k`, checked once for each of its own elements and not for each that it is broadcast to.
/// `own` is its shape.
Value checked_once(Indices indices, size_t k, const Shape& own, const Expr& size, int dim,
                   bool wraps) {
  IndexMap spread = IndexMap::identity(indices.box().valid);
  Shape valid = spread.domain;
  const size_t missing = valid.size() - own.size();
  for (size_t d = 0; d < valid.size(); ++d) {
    if (d >= missing && own[d - missing] != 1) continue;
    // Not a plain 1: where nothing is read, no index is wrong.
    valid[d] = ir::min(valid[d], 1);
    spread.index[d] = 0;
  }
  indices.shrink(valid);
  return builder().reindex(
      indices.checked(indices.given(k), size, text("dim ", dim), wraps).value(), spread);
}

/// The dims of `tensor` from `first` on are indexed, by one of `tensors` each.
Places slices_of(const TensorState& tensor, int first, const std::vector<Operand>& tensors,
                 const std::optional<Operand>& mask, bool wraps) {
  const Indices indices(tensors, mask);
  const size_t count = tensors.size();
  std::vector<Value> checked;
  for (size_t k = 0; k < count; ++k) {
    const Shape own = mask ? indices.box().shape : broadcast({tensors[k]}).shape;
    const int dim = first + static_cast<int>(k);
    checked.push_back(checked_once(indices, k, own, tensor.valid()[dim], dim, wraps));
  }
  const Selection selection = Selection::replacing(tensor, first, indices.box(), checked);
  const Shape valid = indices.box().valid;
  const auto last_rivals = [=] {
    Formula target = formula(checked[0]);
    for (size_t k = 1; k < count; ++k) {
      const Formula size = formula(builder().index(valid, tensor.valid()[first + k]));
      target = ((target | formula(checked[k])) < 0)
                   .select(target.like(-1), target * size + formula(checked[k]));
    }
    return last_of_its_kind(formula(reshaped(target.value(), {ir::element_count(valid)})),
                            ir::element_count(std::span(tensor.valid()).subspan(first, count)));
  };
  const auto spread = [=](Value row) {
    const std::vector<Expr> axes = ir::axes_of(selection.map.domain);
    return builder().reindex(
        reshaped(row, valid),
        {selection.map.domain, {axes.begin() + first, axes.begin() + first + std::ssize(valid)}});
  };
  return {selection, first, static_cast<int>(valid.size()), last_rivals, spread};
}

}  // namespace

Places places_along(In x, int64_t dim, In index, const std::optional<Operand>& mask) {
  const TensorState tensor = tensor_of(x);
  const int along = normalize_dim(dim, tensor.rank());
  Indices indices({index}, mask);
  Box box = indices.box();
  const auto message = [&] {
    return text("index must have as many dims as x, and be no larger except in dim ", along,
                "; got ", trace().show(box.shape), " for ", describe(tensor));
  };
  if (box.shape.size() != tensor.shape.size()) reject(ErrorKind::Value, message());
  for (int d = 0; d < tensor.rank(); ++d) {
    if (d != along)
      box.valid[d] =
          extent_within(box.shape[d], box.valid[d], tensor.shape[d], tensor.valid()[d], message);
  }
  indices.shrink(box.valid);
  const Value checked =
      indices.checked(indices.given(0), tensor.valid()[along], text("dim ", along)).value();
  const int last = tensor.rank() - 1;
  return {
      Selection::along(tensor, along, box.shape, checked), along, 1,
      [=] { return last_of_its_kind(formula(moved(checked, along, last)), tensor.valid()[along]); },
      [=](Value rows) { return moved(rows, last, along); }};
}

Places slices_at(In x, int64_t dim, In index, const std::optional<Operand>& mask) {
  const TensorState tensor = tensor_of(x);
  return slices_of(tensor, normalize_dim(dim, tensor.rank()), {index}, mask, false);
}

Places leading_places(In x, const std::vector<Operand>& indices,
                      const std::optional<Operand>& mask) {
  const TensorState tensor = tensor_of(x);
  if (indices.empty() || indices.size() > tensor.shape.size())
    reject(ErrorKind::Index, "needs from 1 to ", tensor.rank(), " indices for ", describe(tensor),
           ", got ", indices.size());
  return slices_of(tensor, 0, indices, mask, true);
}

Value for_each_token(Value value, const Shape& domain, int dim) {
  const std::vector<Expr> axes = ir::axes_of(domain);
  return builder().reindex(
      value, {domain,
              value->shape.size() == 1 ? std::vector{axes[dim]} : std::vector{axes[0], axes[dim]}});
}

Selection token_places(const TensorState& cache, int dim, const Box& box, Value block, Value slot) {
  const bool is_batched = box.shape.size() == 2;
  const auto with_tokens = [&](Shape dims, const Shape& tokens) {
    dims[0] = tokens[0];
    dims[dim] = tokens.back();
    return Shape(dims.begin() + (is_batched ? 0 : 1), dims.end());
  };
  IndexMap map = IndexMap::identity(with_tokens(cache.valid(), box.valid));
  const int token_dim = is_batched ? dim : dim - 1;
  std::vector<Value> indices = {for_each_token(block, map.domain, token_dim),
                                for_each_token(slot, map.domain, token_dim)};
  if (!is_batched) map.index.insert(map.index.begin(), 0);
  map.index[0] = ir::indexed_axis(0);
  map.index[dim] = ir::indexed_axis(1);
  return {cache, with_tokens(cache.shape, box.shape), map, std::move(indices)};
}

}  // namespace tegula::ops
