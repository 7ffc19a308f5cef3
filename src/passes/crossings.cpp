#include "passes/crossings.h"

#include <algorithm>

#include "passes/materialize.h"
#include "passes/rows.h"

namespace tegula::passes {

using namespace ir;

namespace {

constexpr int64_t kShortestSide = 16;

/// The accesses that cover a whole tile, by their contiguous dim counted back from the last.
using ByDim = std::map<int, Block>;

ByDim by_contiguous_dim(const Program& program, const Block& block,
                        const std::function<bool(const Expr& extent)>& is_long) {
  ByDim accesses;
  for (const Node* node : block) {
    if ((node->op != Op::Load && node->op != Op::Store) || node->shape.size() < 2 ||
        !node->map.conditions.empty() || node->map.broadcasts())
      continue;
    const std::optional<int> dim = contiguous_dim(program, {node->buffer, node->map});
    if (dim && is_long(node->shape[*dim]))
      accesses[static_cast<int>(node->shape.size()) - 1 - *dim].push_back(node);
  }
  return accesses;
}

int bytes_per_point(const Block& accesses) {
  int bytes = 0;
  for (const Node* access : accesses) bytes += itemsize(access->dtype);
  return bytes;
}

}  // namespace

std::set<Value> Crossings::staged_values() const {
  std::set<Value> values = loads;
  for (const Node* store : stores) values.insert(store->operands[0]);
  return values;
}

std::optional<int> contiguous_dim(const Program& program, const Access& access) {
  const Expr offset = offset_of(program, access);
  const std::vector<Expr> axes = axes_of(access.map.domain);
  for (int dim = static_cast<int>(axes.size()); dim-- > 0;) {
    if (!axes[dim].is_constant() && slope(offset, axes[dim]) == 1) return dim;
  }
  return std::nullopt;
}

Crossings crossing_loads(const Program& program, const Block& block) {
  constexpr int64_t kLargestTile = 4096;
  if (std::ranges::any_of(block, &Node::mixes_elements)) return {};
  ByDim accesses = by_contiguous_dim(program, block, [](const Expr& extent) {
    return proves_nonnegative(capacity_of(extent) - kShortestSide);
  });
  if (std::ranges::count(accesses[0], Op::Store, &Node::op) == 0) return {};
  Crossings crossings;
  for (const auto& [dim, nodes] : accesses) {
    for (const Node* node : nodes) {
      if (dim > 0 && node->op == Op::Load &&
          proves_nonnegative(kLargestTile - element_count(capacity_of(node->shape))))
        crossings.loads.insert(node);
    }
  }
  return crossings;
}

Crossings crossing_accesses(const Program& program, const Block& block) {
  if (std::ranges::count(block, Op::Matmul, &Node::op) > 0) return {};
  ByDim accesses = by_contiguous_dim(program, block, [](const Expr& extent) {
    return nominal_count({&extent, 1}) >= kShortestSide;
  });
  if (accesses.size() < 2) return {};
  if (block.size() == 2) return {.is_plain_copy = true};
  Crossings crossings;
  if (std::ranges::none_of(block, &Node::mixes_elements)) {
    const auto bytes = [](const auto& entry) { return bytes_per_point(entry.second); };
    crossings.working_dim = std::ranges::max_element(accesses, {}, bytes)->first;
  }
  const Block along = std::move(accesses[crossings.working_dim]);
  accesses.erase(crossings.working_dim);
  for (const auto& [dim, nodes] : accesses) {
    for (const Node* node : nodes) {
      if (std::ranges::count(along, node->shape, &Node::shape) == 0) continue;
      (node->op == Op::Load ? crossings.loads : crossings.stores).insert(node);
    }
  }
  return crossings;
}

}  // namespace tegula::passes
