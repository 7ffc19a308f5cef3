#include "cpu/short_dims.h"

#include <algorithm>
#include <set>

#include "cpu/vector_loop.h"
#include "passes/cost_model.h"

namespace tegula::cpu {

using namespace ir;

namespace {

bool is_pointwise(const Node* node) {
  return node->is_value() ? !node->mixes_elements()
                          : node->op != Op::Atomic || !node->indices().empty();
}

/// How many of the sweep's index operands differ along one of `dims`. Those go lane by lane.
int varying_indices(const Node& sweep, std::span<const int> dims) {
  std::set<Value> varying;
  const auto varies = [&](Value value) { return varying.contains(value); };
  int count = 0;
  for (const Node* node : sweep.body) {
    const auto moves = [&](int dim) {
      return !node->map.domain.empty() && node->map.uses_axis(dim);
    };
    if (std::ranges::any_of(dims, moves) || std::ranges::any_of(node->operands, varies))
      varying.insert(node);
    count += static_cast<int>(std::ranges::count_if(node->indices(), varies));
  }
  return count;
}

/// The dims along which all plain stores are contiguous, or else all loads of indices; the
/// innermost first. All but the last have constant extents.
std::vector<int> contiguous_dims(const Program& program, const Node& sweep) {
  std::vector<Expr> offsets;
  const auto add_where = [&](const auto& counts) {
    for (const Node* node : sweep.body) {
      if (counts(*node) && node->indices().empty())
        offsets.push_back(dot(node->map.index, program.buffers[node->buffer].strides));
    }
  };
  add_where([](const Node& node) { return node.writes(); });
  if (offsets.empty())
    add_where([](const Node& node) {
      return node.op == Op::Load && is_integer(node.dtype) && !node.map.broadcasts();
    });
  const std::vector<Expr> axes = axes_of(sweep.shape);
  std::vector<int> dims;
  for (Expr stride = 1; stride.constant().value_or(0) > 0 && !offsets.empty();) {
    const auto next = std::ranges::find_if(axes, [&](const Expr& coordinate) {
      return std::ranges::all_of(offsets,
                                 [&](const Expr& e) { return slope(e, coordinate) == stride; });
    });
    if (next == axes.end()) break;
    dims.push_back(static_cast<int>(next - axes.begin()));
    stride = stride * sweep.shape[dims.back()];
  }
  return dims;
}

/// How many of `dims` are worth joining: all up to the last that leaves lanes idle, or that picks
/// between the sides of a Select in short turns, and the one after it.
size_t dims_to_join(const Node& sweep, const std::vector<int>& dims, int lanes) {
  size_t count = 0;
  int64_t block = 1;
  for (size_t k = 0; k + 1 < dims.size(); ++k) {
    const Expr coordinate = axis(dims[k], sweep.shape[dims[k]]);
    const auto tests_it = [&](const Node* node) {
      return std::ranges::any_of(node->map.conditions,
                                 [&](const Expr& e) { return depends_on(e, coordinate); });
    };
    const bool has_short_turns = k > 0 && block <= 4 * lanes;
    block *= sweep.shape[dims[k]].constant_term();
    if ((block < 2 * lanes && block % lanes != 0) ||
        (has_short_turns && std::ranges::any_of(sweep.body, tests_it)))
      count = k + 2;
  }
  return count;
}

/// From a domain that has `dims` as its last dim, to the sweep's own.
IndexMap joining(const Shape& shape, std::span<const int> dims) {
  IndexMap map{{}, std::vector<Expr>(shape.size())};
  const auto add_dim = [&](const Expr& extent) {
    map.domain.push_back(extent);
    return axes_of(map.domain).back();
  };
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (std::ranges::count(dims, dim) == 0) map.index[dim] = add_dim(shape[dim]);
  }
  Shape parts;
  for (const int dim : dims) parts.insert(parts.begin(), shape[dim]);
  const std::vector<Expr> index = unflatten_index(add_dim(element_count(parts)), parts);
  for (size_t k = 0; k < dims.size(); ++k) map.index[dims[k]] = index[dims.size() - 1 - k];
  return map;
}

Node restated(Builder& builder, Node sweep, const IndexMap& map) {
  sweep.shape = map.domain;
  sweep.vector_axis = static_cast<int>(map.domain.size()) - 1;
  sweep.body = builder.build_block([&] {
    rewrite_block(builder, sweep.body, [&](const Node& /*original*/, Node node) {
      if (node.op == Op::Mask) return builder.mask(compose(map, node.map));
      node.shape = map.domain;
      if (node.op == Op::Index || node.buffer >= 0) node.map = compose(map, node.map);
      return builder.add(std::move(node));
    });
  });
  return sweep;
}

Node with_dims_joined(Builder& builder, Node node, const Sizes& sizes,
                      const passes::Target& target) {
  const int lanes = target.machine.lanes;
  if (node.op != Op::Sweep || node.shape.size() < 2 ||
      !std::ranges::all_of(node.body, is_pointwise))
    return node;
  const std::vector<int> dims = contiguous_dims(builder.program(), node);
  for (size_t count = dims_to_join(node, dims, lanes); count > 1; --count) {
    const std::span<const int> taken = std::span(dims).first(count);
    if (varying_indices(node, taken) > varying_indices(node, taken.first(1))) continue;
    Node joined = restated(builder, node, joining(node.shape, taken));
    const Expr& length = joined.shape.back();
    if (!length.is_constant() &&
        passes::has_costly_tail(sizes.extent(length), sizes.extent(node.shape[dims[0]]), target))
      continue;
    if (follows_patterns(builder.program(), joined, lanes)) return joined;
  }
  return node;
}

}  // namespace

Block join_short_dims(Builder& builder, const Block& sweeps, const Sizes& sizes,
                      const passes::Target& target) {
  return builder.build_block([&] {
    rewrite_nested(builder, sweeps, [&](const Node& /*original*/, Node node) {
      return builder.add(with_dims_joined(builder, std::move(node), sizes, target));
    });
  });
}

}  // namespace tegula::cpu
