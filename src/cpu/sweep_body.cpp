#include "cpu/sweep_body.h"

#include <algorithm>

namespace tegula::cpu {

using namespace ir;

Expr Knowledge::restated(const Expr& e) const {
  if (quotients.empty()) return e;
  return substitute(e, [&](const Atom& atom) -> std::optional<Expr> {
    const auto found =
        atom.kind == Atom::Kind::FloorDiv ? quotients.find(Expr(atom)) : quotients.end();
    return found != quotients.end() ? std::optional(found->second) : std::nullopt;
  });
}

SweepBody::SweepBody(const Program& program, const Node& sweep, Knowledge knowledge)
    : program_(&program), knowledge_(std::move(knowledge)) {
  for (const Node* node : sweep.body) {
    if (!node->is(Primitive::Select) || node->operands[0]->op != Op::Mask) continue;
    const auto open = conditions_of(*node->operands[0]);
    if (!open || open->empty()) chosen_[node] = chosen(node->operands[open ? 1 : 2]);
  }
  const std::set<Value> needed = find_needed(sweep);
  for (const Node* node : sweep.body) {
    if (!needed.contains(node) || node->op == Op::Reduce) continue;
    if (node->op == Op::Store && node->operands[0]->op == Op::Reduce) {
      totals_.push_back(node);
    } else if (moves(*node, sweep)) {
      varying_.insert(node);
      inside_.push_back(node);
    } else {
      outside_.push_back(node);
    }
  }
}

std::set<Value> SweepBody::find_needed(const Node& sweep) {
  std::set<Value> needed;
  for (auto it = sweep.body.rbegin(); it != sweep.body.rend(); ++it) {
    if (!(*it)->is_value()) needed.insert(*it);
    if (!needed.contains(*it)) continue;
    for (const Value operand : (*it)->operands) needed.insert(chosen(operand));
  }
  return needed;
}

bool SweepBody::moves(const Node& node, const Node& sweep) const {
  if (!node.is_value() || std::ranges::any_of(node.operands, [&](Value v) { return varies(v); }))
    return true;
  const auto conditions = conditions_of(node);
  if (!conditions || node.op == Op::Elementwise) return false;
  const int dim = sweep.vector_axis;
  const auto follows = [&](const Expr& e) { return depends_on(e, axis(dim, sweep.shape[dim])); };
  const auto writes_it = [&](const Node* other) {
    return other->writes() && other->buffer == node.buffer;
  };
  return std::ranges::any_of(*conditions, follows) ||
         (node.op == Op::Index && follows(value_of(node))) ||
         (node.op == Op::Load &&
          (follows(place_of(node)->offset) || std::ranges::any_of(sweep.body, writes_it)));
}

Block SweepBody::same_everywhere() const {
  const auto has_axis = [](const Expr& e) {
    return contains(
        e, [](const Atom& a) { return a.kind == Atom::Kind::Axis && !a.is_indexed_axis(); });
  };
  Block nodes;
  std::set<Value> found;
  for (const Node* node : outside_) {
    if (std::ranges::any_of(node->map.index, has_axis) ||
        std::ranges::any_of(node->map.conditions, has_axis) ||
        !std::ranges::all_of(node->operands, [&](Value v) { return found.contains(chosen(v)); }))
      continue;
    nodes.push_back(node);
    found.insert(node);
  }
  return nodes;
}

Value SweepBody::chosen(Value value) const {
  const auto found = chosen_.find(value);
  return found != chosen_.end() ? found->second : value;
}

std::optional<std::vector<Expr>> SweepBody::conditions_of(const Node& node) const {
  std::vector<Expr> open;
  for (const Expr& condition : node.map.conditions) {
    const auto found = knowledge_.truths.find(condition);
    if (found == knowledge_.truths.end()) {
      open.push_back(knowledge_.restated(condition));
    } else if (!found->second) {
      return std::nullopt;
    }
  }
  return open;
}

std::optional<Place> SweepBody::place_of(const Node& node) const {
  const auto conditions = conditions_of(node);
  if (!conditions) return std::nullopt;
  return Place{knowledge_.restated(dot(node.map.index, program_->buffers[node.buffer].strides)),
               *conditions};
}

int SweepBody::cost() const {
  // An access that goes lane by lane is unrolled.
  constexpr int kLaneByLane = 40;
  int total = 0;
  for (const Node* node : inside_) {
    total += node->op == Op::Elementwise ? info(node->primitive).cost : 1;
    if (std::ranges::any_of(node->indices(), [&](Value index) { return varies(index); }))
      total += kLaneByLane;
  }
  return total;
}

}  // namespace tegula::cpu
