#include "cpu/sweep_facts.h"

#include <algorithm>

#include "cpu/access_form.h"
#include "cpu/sweep_body.h"

namespace tegula::cpu {

using namespace ir;

int vector_cost(const Node& sweep) {
  int cost = 1;
  for (const Node* node : sweep.body) {
    if (node->op != Op::Constant)
      cost += node->op == Op::Elementwise ? info(node->primitive).cost : 1;
  }
  return cost;
}

int vector_work(const Program& program, const Node& sweep, int lanes) {
  const SweepBody body(program, sweep);
  const Expr coordinate = axes_of(sweep.shape)[sweep.vector_axis];
  int work = vector_cost(sweep);
  for (const Node* node : body.inside()) {
    if (node->buffer < 0) continue;
    const bool is_gathered =
        std::ranges::any_of(node->indices(), [&](Value index) { return body.varies(index); });
    const Expr offset = body.place_of(*node).value().offset;
    work += access_cost(offset, coordinate, lanes, node->writes(), is_gathered).instructions - 1;
  }
  return work;
}

bool reduces_columns(const Node& sweep) { return sweep.vector_axis + 1 < std::ssize(sweep.shape); }

bool is_private(const Program& program, const Node& parallel, const Node& atomic) {
  const auto is_rival = [&](const Node& node) {
    return &node != &atomic && node.op == Op::Atomic &&
           program.buffers[node.buffer].alias_class == program.buffers[atomic.buffer].alias_class;
  };
  if (atomic.rivals == Rivals::InOrder) return true;
  if (atomic.indices().empty() || any_node(parallel.body, is_rival)) return false;
  // Each value of each counter must have a block of some dim to itself.
  return std::ranges::all_of(parallel.symbols, [&](const Expr& counter) {
    return counter.is_constant() || std::ranges::any_of(atomic.map.index, [&](const Expr& index) {
             const std::optional<Expr> block = slope(index, counter);
             if (!block || varies_in_kernel(*block) || contains(*block, Atom::Kind::Axis))
               return false;
             const Expr within = index - *block * counter;
             return proves_nonnegative(within) && proves_nonnegative(*block - 1 - within);
           });
  });
}

std::optional<TransposedCopy> transposed_copy(const Program& program, const Node& sweep) {
  const Block& body = sweep.body;
  const size_t rank = sweep.shape.size();
  if (body.size() != 2 || body[0]->op != Op::Load || body[1]->op != Op::Store || rank < 2 ||
      reduces_columns(sweep))
    return std::nullopt;
  const std::vector<Expr> axes = axes_of(sweep.shape);
  const auto side = [&](const Node& access, const Expr& along,
                        const Expr& across) -> std::optional<TransposedCopy::Side> {
    const Expr offset = dot(access.map.index, program.buffers[access.buffer].strides);
    if (!access.map.conditions.empty() || along.is_constant() || slope(offset, along) != 1)
      return std::nullopt;
    const std::optional<Expr> step = slope(offset, across);
    if (!step || *step == 0) return std::nullopt;
    return TransposedCopy::Side{access.buffer, offset - along - *step * across, *step};
  };
  for (const auto& [rows, columns] :
       {std::pair(rank - 2, rank - 1), std::pair(rank - 1, rank - 2)}) {
    const auto in = side(*body[0], axes[rows], axes[columns]);
    const auto out = side(*body[1], axes[columns], axes[rows]);
    if (in && out) return TransposedCopy{*in, *out, sweep.shape[rows], sweep.shape[columns]};
  }
  return std::nullopt;
}

std::optional<Expr> contiguous_offset(const Program& program, const Node& sweep, const Node& node) {
  if (node.buffer < 0 || node.shape != sweep.shape || !node.indices().empty()) return std::nullopt;
  const Buffer& buffer = program.buffers[node.buffer];
  const Expr offset = dot(node.map.index, buffer.strides);
  const bool is_contiguous = slope(offset, axes_of(sweep.shape)[sweep.vector_axis]) == 1;
  return buffer.kind != Buffer::Kind::Local && is_contiguous ? std::optional(offset) : std::nullopt;
}

}  // namespace tegula::cpu
