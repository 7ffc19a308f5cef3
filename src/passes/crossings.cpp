#include "passes/crossings.h"

#include <algorithm>
#include <cmath>

#include "passes/extents.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// An access that covers a whole tile, and the dim along which it is contiguous.
struct Directed {
  const Node* node;
  int dim;

  int from_end() const { return dim - static_cast<int>(node->shape.size()); }
};

/// The extent of the contiguous `dim`, times those of the dims just before it that continue it.
Expr side_of(const Program& program, const Node& access, int dim) {
  const Expr offset = offset_of(program, {access.buffer, access.map});
  Expr side = access.shape[dim];
  for (--dim; dim >= 0 && slope(offset, axis(dim, access.shape[dim])) == side; --dim)
    side = side * access.shape[dim];
  return side;
}

/// Splits the last dim of the loads for which `is_better(whole, split)`, and returns the new ones.
std::set<Value> unflatten(Builder& builder, const Block& block, const Sizes& sizes,
                          const std::function<bool(const Node&, const Node&)>& is_better) {
  std::set<Value> loads;
  rewrite_block(builder, block, [&](const Node& /*original*/, Node node) {
    if (node.op != Op::Load || node.shape.empty() || !node.map.conditions.empty() ||
        !node.map.divides() || node.map.broadcasts())
      return builder.add(std::move(node));
    const Shape parts = parts_of_last_dim(builder.program(), {node.buffer, node.map}, sizes);
    const IndexMap joining = with_last_dim_in_parts(node.shape, parts);
    Node split = node;
    split.map = compose(joining, node.map);
    split.shape = joining.domain;
    if (!is_better(node, split)) return builder.add(std::move(node));

    IndexMap parting = IndexMap::identity(node.shape);
    const std::vector<Expr> within = unflatten_index(parting.index.back(), parts);
    parting.index.pop_back();
    parting.index.insert(parting.index.end(), within.begin(), within.end());
    return builder.reindex(*loads.insert(builder.add(std::move(split))).first, parting);
  });
  return loads;
}

std::vector<Directed> directed_accesses(const Program& program, const Block& block,
                                        const std::function<bool(const Directed&)>& is_long) {
  std::vector<Directed> accesses;
  for (const Node* node : block) {
    if ((node->op != Op::Load && node->op != Op::Store) || node->shape.size() < 2 ||
        !node->map.conditions.empty() || node->map.broadcasts())
      continue;
    const std::optional<int> dim = contiguous_dim(program, {node->buffer, node->map});
    if (dim && is_long({node, *dim})) accesses.push_back({node, *dim});
  }
  return accesses;
}

}  // namespace

TileDims::TileDims(const Schedule& schedule) {
  if (!schedule.lanes) return;
  // A tile has no dim for a block of 1.
  const auto dims_before = [&](std::ptrdiff_t end) {
    return static_cast<int>(end -
                            std::count(schedule.blocks.begin(), schedule.blocks.begin() + end, 1));
  };
  if (*schedule.lanes == Schedule::kAlongRows) {
    first_free = dims_before(std::ssize(schedule.blocks));
  } else if (schedule.blocks.at(*schedule.lanes) != 1) {
    lanes = dims_before(*schedule.lanes);
  }
}

int Crossings::working_dim_of(const Shape& shape) const {
  const auto exception = std::ranges::find(exceptions, shape, &std::pair<Shape, int>::first);
  if (exception != exceptions.end()) return exception->second;
  return working_dim < 0 ? static_cast<int>(shape.size()) + working_dim : working_dim;
}

std::set<Value> Crossings::staged_values() const {
  std::set<Value> values = loads;
  for (const Node* store : stores) values.insert(store->operands[0]);
  return values;
}

Crossings crossing_loads(const Program& program, const Block& block, int64_t shortest_side,
                         int64_t most_elements) {
  if (std::ranges::any_of(block, &Node::mixes_elements)) return {};
  const std::vector<Directed> accesses =
      directed_accesses(program, block, [&](const Directed& access) {
        return proves_nonnegative(capacity_of(access.node->shape[access.dim]) - shortest_side);
      });
  if (std::ranges::none_of(accesses, [](const Directed& access) {
        return access.node->op == Op::Store && access.from_end() == -1;
      }))
    return {};
  Crossings crossings;
  for (const Directed& access : accesses) {
    if (access.from_end() != -1 && access.node->op == Op::Load &&
        proves_nonnegative(most_elements - element_count(capacity_of(access.node->shape))))
      crossings.loads.insert(access.node);
  }
  return crossings;
}

std::set<Value> unflatten_loads(Builder& builder, const Block& block, const Sizes& sizes,
                                int64_t shortest_side) {
  const Program& program = builder.program();
  const auto is_long = [&](const Expr& e) {
    return sizes.extent(e) >= static_cast<double>(shortest_side);
  };
  return unflatten(builder, block, sizes, [&](const Node& whole, const Node& split) {
    const std::optional<int> dim = contiguous_dim(program, {split.buffer, split.map});
    return !contiguous_dim(program, {whole.buffer, whole.map}) && dim &&
           *dim + 1 != std::ssize(split.shape) && is_long(side_of(program, split, *dim)) &&
           is_long(split.shape.back());
  });
}

bool has_odd_runs(const Stride& stride, const Target& target) {
  return stride.run > 1 && stride.run < target.rates.short_run && !stride.is_indexed &&
         !(stride.is_constant && std::fmod(target.machine.lanes, stride.run) == 0);
}

bool has_odd_pieces(const Stride& stride, const Target& target) {
  return stride.step <= 1 && has_odd_runs(stride, target);
}

std::set<Value> unflatten_pieces(Builder& builder, const Block& block, const Sizes& sizes,
                                 const Target& target) {
  return unflatten(builder, block, sizes, [&](const Node& whole, const Node& split) {
    return split.shape != whole.shape && whole.indices().empty() &&
           has_odd_pieces(strides_of(builder.program(), {whole.buffer, whole.map}, sizes).back(),
                          target);
  });
}

Crossings crossing_accesses(const Program& program, const Block& block, const TileDims& dims,
                            std::span<const Sizes> calls, const Rates& rates) {
  const Sizes& sizes = calls.back();
  if (std::ranges::count(block, Op::Matmul, &Node::op) > 0) return {};
  const auto is_long = [&](const Expr& extent) {
    return sizes.extent(extent) >= static_cast<double>(rates.shortest_side);
  };
  const std::vector<Directed> accesses = directed_accesses(
      program, block,
      [&](const Directed& access) { return is_long(side_of(program, *access.node, access.dim)); });
  if (block.size() == 2 && accesses.size() == 2)
    return {.is_plain_copy = accesses[0].dim != accesses[1].dim};

  Crossings crossings;
  std::vector<Directed> free = accesses;
  std::erase_if(free, [&](const Directed& access) { return access.dim < dims.first_free; });
  const auto extent = [&](const Expr& e) { return calls.front().extent(e); };
  // Series of a few elements are scanned side by side, if any data lie so.
  const auto is_short_series = [&](const Directed& access) {
    return access.from_end() == -1 && extent(access.node->shape.back()) < rates.short_run;
  };
  if (std::ranges::count(block, Op::Scan, &Node::op) > 0 &&
      !std::ranges::all_of(free, is_short_series))
    std::erase_if(free, is_short_series);
  const bool works_along_rows =
      !dims.unflattened.empty() || (std::ranges::any_of(block, &Node::mixes_elements) &&
                                    std::ranges::count(free, -1, &Directed::from_end) > 0);
  if (dims.lanes) {
    crossings.working_dim = *dims.lanes;
  } else if (!free.empty() && !works_along_rows) {
    const Shape& shape = std::ranges::max_element(free, {}, [&](const Directed& access) {
                           return sizes.count(access.node->shape);
                         })->node->shape;
    std::vector<Access> largest;
    for (const Directed& access : free) {
      if (access.node->shape == shape) largest.push_back({access.node->buffer, access.node->map});
    }
    crossings.working_dim =
        main_direction(program, largest, sizes).value_or(0) - static_cast<int>(shape.size());
  } else if (dims.unflattened.empty() && std::ranges::none_of(block, &Node::takes_whole_rows)) {
    for (const Directed& access : accesses) {
      const Shape& shape = access.node->shape;
      if (access.dim >= dims.first_free || dims.first_free >= std::ssize(shape)) continue;
      const auto longest =
          std::ranges::max_element(shape.begin() + dims.first_free, shape.end(), {}, extent);
      if (extent(shape.back()) < rates.short_run && extent(*longest) >= rates.short_run)
        crossings.exceptions.emplace_back(shape, longest - shape.begin());
    }
  }
  for (const Directed& access : accesses) {
    const Shape& shape = access.node->shape;
    const int working = crossings.working_dim_of(shape);
    const auto lies_along = [&](const Directed& other) {
      return other.node->shape == shape &&
             (other.dim == working || dims.unflattened.contains(other.node));
    };
    if (working == access.dim || working < dims.first_free || working >= std::ssize(shape) ||
        !is_long(shape[working]))
      continue;
    // Unless the schedule has spoken, a tile is turned only to meet data that lie the other way.
    if (dims.lanes || access.dim < dims.first_free || std::ranges::any_of(accesses, lies_along))
      (access.node->op == Op::Load ? crossings.loads : crossings.stores).insert(access.node);
  }
  return crossings;
}

}  // namespace tegula::passes
