#include "cuda/uses.h"

#include <algorithm>

#include "passes/statement.h"

namespace tegula::cuda {

using namespace ir;

namespace {

void add_uses(const Program& program, const Block& block, Block& regions, Uses& uses) {
  for (const Node* step : block) {
    if (step->op == Op::Loop || step->op == Op::When) {
      regions.push_back(step);
      add_uses(program, step->body, regions, uses);
      regions.pop_back();
      continue;
    }
    for_each_node({step}, [&](const Node& node) {
      if (node.buffer >= 0 && program.buffers[node.buffer].kind == Buffer::Kind::Local)
        uses[node.buffer].push_back({step, &node, regions});
    });
  }
}

}  // namespace

bool Use::is_within_scope_of(const Use& other) const {
  return std::ranges::mismatch(other.regions, regions).in1 == other.regions.end();
}

Uses local_uses(const Program& program, const Block& body) {
  Uses uses;
  Block regions;
  add_uses(program, body, regions, uses);
  return uses;
}

bool varies_within(const Block& block, const Expr& e) {
  return any_node(block, [&](const Node& node) {
    return std::ranges::any_of(node.symbols, [&](const Expr& symbol) {
      return !symbol.is_constant() && depends_on(e, symbol);
    });
  });
}

bool is_written_in(const Program& program, const Block& block, int buffer) {
  return any_node(block, [&](const Node& node) {
    return node.writes() &&
           program.buffers[node.buffer].alias_class == program.buffers[buffer].alias_class;
  });
}

std::vector<Expr> expressions_of(const Node& node) {
  std::vector<Expr> all = {node.condition};
  for (const auto* list : {&node.shape, &node.map.index, &node.map.conditions})
    all.insert(all.end(), list->begin(), list->end());
  return all;
}

std::set<int> staged_buffers(const Block& body) {
  std::set<int> buffers;
  for_each_node(body, [&](const Node& node) {
    if (node.op == Op::Matmul) buffers.insert({node.operands[0]->buffer, node.operands[1]->buffer});
  });
  return buffers;
}

bool stays_inside(const Program& program, const Node& access) {
  return std::ranges::equal(access.map.index, program.buffers[access.buffer].shape,
                            [](const Expr& index, const Expr& size) {
                              return proves_nonnegative(index) &&
                                     proves_nonnegative(size - 1 - index);
                            });
}

std::optional<Strided> as_strided(const Program& program, const Node& access) {
  if (!access.map.conditions.empty()) return std::nullopt;
  Strided result{passes::offset_of(program, {access.buffer, access.map}), {}};
  for (const Expr& coordinate : axes_of(access.shape)) {
    const std::optional<Expr> step =
        coordinate.is_constant() ? Expr(0) : slope(result.start, coordinate);
    if (!step || contains(*step, Atom::Kind::Axis)) return std::nullopt;
    result.strides.push_back(*step);
    result.start = result.start - *step * coordinate;
  }
  if (contains(result.start, Atom::Kind::Axis)) return std::nullopt;
  return result;
}

}  // namespace tegula::cuda
