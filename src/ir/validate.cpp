#include "ir/validate.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "ir/recurrence_nodes.h"
#include "ir/schedule.h"
#include "support/fail.h"

namespace tegula::ir {
namespace {

Shape leading(const Shape& shape) { return {shape.begin(), shape.end() - 1}; }

bool is_combiner(Primitive primitive) {
  return primitive == Primitive::Add || primitive == Primitive::Mul ||
         primitive == Primitive::Maximum || primitive == Primitive::Minimum;
}

void validate_elementwise(const Node& node) {
  const PrimitiveInfo& row = info(node.primitive);
  ensure(static_cast<int>(node.operands.size()) == row.arity, "wrong number of operands");
  for (const Value operand : node.operands) ensure(operand->shape == node.shape, "shapes differ");
  const DType from = node.operands.back()->dtype;
  if (node.is(Primitive::Cast)) return;
  if (node.is(Primitive::Bitcast)) {
    ensure(itemsize(from) == itemsize(node.dtype), "a bitcast changes the width");
  } else if (node.is(Primitive::Select)) {
    ensure(
        node.operands[0]->dtype == bool_ && node.operands[1]->dtype == from && node.dtype == from,
        "bad dtypes in a select");
  } else {
    for (const Value operand : node.operands) ensure(operand->dtype == from, "dtypes differ");
    ensure(node.dtype == (row.gives_bool ? bool_ : from), "a result has the wrong dtype");
    if (row.meaning[static_cast<size_t>(from)] == nullptr) bug(text(row.name, " on ", from));
  }
}

void validate_matmul(const Node& node) {
  ensure(node.operands.size() == 3 && node.shape.size() >= 2, "a malformed matmul");
  Shape left = node.shape;
  Shape right = node.shape;
  left.back() = right[right.size() - 2] = node.operands[0]->shape.back();
  ensure(node.operands[0]->shape == left && node.operands[1]->shape == right &&
             node.operands[2]->shape == node.shape && node.operands[2]->dtype == node.dtype,
         "the operands of a matmul do not fit");
}

void validate_recurrence(const Node& node) {
  const std::vector<int>& results = node.recurrence.results;
  ensure((node.op == Op::Reduce || node.op == Op::Scan) && node.order == Order{1} &&
             results.size() <= node.operands.size() && node.total < std::ssize(results),
         "a malformed recurrence");
  const Shape& rows = node.operands[0]->shape;
  for (const Value operand : node.operands) ensure(operand->shape == rows, "shapes differ");
  ensure(!rows.empty() && node.shape == (node.op == Op::Scan ? rows : leading(rows)) &&
             node.dtype == node.operands[node.total]->dtype,
         "a recurrence does not fit its operands");
  std::deque<Node> values;
  std::vector<Value> inputs;
  const std::vector<DType> dtypes = dtypes_in(node);
  for (const DType dtype : std::span(dtypes).first(results.size() + node.operands.size()))
    inputs.push_back(&values.emplace_back(Node{.op = Op::Constant, .dtype = dtype}));
  take_steps(node.recurrence, inputs, [&](Node step) {
    validate_elementwise(step);
    return &values.emplace_back(std::move(step));
  });
  for (size_t k = 0; k < results.size(); ++k)
    ensure(dtypes.at(results[k]) == dtypes[k], "a step changes the dtype of a total");
}

/// The one operand of a node that works along the last dim.
const Node& rows_of(const Node& node) {
  ensure(node.operands.size() == 1 && !node.operands[0]->shape.empty(), "a node needs rows");
  return *node.operands[0];
}

class Validator {
 public:
  Validator(const Program& program, Stage stage) : program_(program), stage_(stage) {}

  /// `within` is the innermost Group, Parallel or Sweep, if there is one.
  void check(const Block& block, const Node* within) const {
    std::unordered_set<Value> defined;
    for (const Node* node : block) {
      for (const Value operand : node->operands)
        ensure(defined.contains(operand), "an operand is not defined earlier in its block");
      if (node->is_value()) defined.insert(node);
      ensure(node->is_region() || node->body.empty(), "only a region has a body");
      ensure(std::has_single_bit<uint64_t>(node->order.lanes) || node->order == Order(),
             "an order has no whole tree of lanes");
      ensure(!node->library || (node->op == Op::When && node->condition == 1 && within == nullptr),
             "a library call is not a step of its own");
      check_rules(*node);
      check_stage(*node, within);
      const bool is_control = node->op == Op::Loop || node->op == Op::When || node->op == Op::Batch;
      if (node->is_region()) check(node->body, is_control ? within : node);
    }
  }

 private:
  void check_access(const Node& node) const {
    const Buffer& buffer = program_.buffers.at(node.buffer);
    ensure(node.map.index.size() == buffer.shape.size(), "a map has the wrong rank");
    ensure(node.dtype == buffer.dtype, "an access has the wrong dtype");
    ensure(node.shape == node.map.domain, "an access has the wrong shape");
    ensure(!node.writes() || !node.operands.empty(), "a write has no operand");
    for (const Value index : node.indices())
      ensure(index->shape == node.shape && index->dtype == int64, "bad indices");
    if (!node.writes()) return;
    ensure(node.operands[0]->shape == node.shape && node.operands[0]->dtype == node.dtype,
           "a write does not fit its operand");
    ensure(node.map.conditions.size() == node.indices().size(), "a write has conditions");
    ensure(node.op == Op::Store || is_combiner(node.primitive), "a write has no combiner");
    ensure(node.rivals == Rivals::Any || !node.indices().empty(), "only indices can be rivals");
  }

  void check_rules(const Node& node) const {
    const auto& operands = node.operands;
    if (node.recurs()) return validate_recurrence(node);
    switch (node.op) {
      case Op::Constant: return ensure(operands.empty(), "a constant has operands");
      case Op::Index:
        return ensure(operands.empty() && node.dtype == int64 && node.map.index.size() == 1 &&
                          node.map.domain == node.shape,
                      "a malformed index");
      case Op::Mask:
        return ensure(operands.empty() && node.dtype == bool_ && node.map.domain == node.shape,
                      "a malformed mask");
      case Op::Elementwise: return validate_elementwise(node);
      case Op::Reindex:
        return ensure(operands.size() == 1 && node.map.index.size() == operands[0]->shape.size() &&
                          node.map.domain == node.shape && node.dtype == operands[0]->dtype,
                      "a map does not fit its operand");
      case Op::Reduce:
        return ensure(leading(rows_of(node).shape) == node.shape &&
                          node.dtype == operands[0]->dtype && is_combiner(node.primitive),
                      "a malformed reduction");
      case Op::Matmul: return validate_matmul(node);
      case Op::Scan:
        return ensure(rows_of(node).shape == node.shape && node.dtype == operands[0]->dtype &&
                          (node.primitive == Primitive::Add || node.primitive == Primitive::Mul),
                      "a malformed scan");
      case Op::Sort:
        return ensure(rows_of(node).dtype == uint64 && !node.shape.empty() &&
                          leading(operands[0]->shape) == leading(node.shape),
                      "a malformed sort");
      case Op::Load:
      case Op::Store:
      case Op::Atomic:
      case Op::Accumulate: return check_access(node);
      case Op::Check:
        return ensure(
            operands.size() == 1 && (operands[0]->dtype == bool_ || operands[0]->dtype == int64),
            "a malformed check");
      case Op::Bind:
        return ensure(operands.size() == 1 && operands[0]->shape.empty() &&
                          operands[0]->dtype == int64 && node.symbols.size() == 1,
                      "a malformed bind");
      case Op::Require:
      case Op::When:
        return ensure(operands.empty() && !contains(node.condition, Atom::Kind::Axis),
                      "a condition differs from point to point");
      case Op::Print: return ensure(!node.message.pieces.empty(), "a print has no message");
      case Op::Forget:
      case Op::Barrier:
        return ensure(node.buffer >= 0 && node.buffer < std::ssize(program_.buffers),
                      "no such buffer");
      case Op::Group:
        return ensure(
            std::ranges::count_if(node.body, &Node::is_statement) == std::ssize(node.row_axes),
            "each statement of a group needs its rows");
      case Op::Parallel:
        return ensure(node.symbols.size() == node.shape.size(), "each dim needs a counter");
      case Op::Batch:
        return ensure(
            std::ranges::count(node.body, Op::Parallel, &Node::op) == std::ssize(node.body),
            "a batch holds more than kernels");
      case Op::Loop:
        return ensure(node.symbols.size() == 1 && node.shape.size() == 1, "a malformed loop");
      case Op::Sweep:
        return ensure(node.vector_axis >= 0 && node.vector_axis < std::ssize(node.shape),
                      "a sweep has no vector axis");
    }
  }

  void check_stage(const Node& node, const Node* within) const {
    const auto is_in = [&](Op region) { return within != nullptr && within->op == region; };
    const bool is_kernel = node.op == Op::Group || node.op == Op::Parallel || node.op == Op::Batch;
    if (node.op == Op::Group || node.op == Op::Accumulate)
      ensure(stage_ == Stage::Fused || stage_ == Stage::Scheduled, "a group is out of its stage");
    if (node.op == Op::Sweep)
      ensure(stage_ == Stage::LaidOut && is_in(Op::Parallel), "a sweep is out of its place");
    if (stage_ >= Stage::Lowered) {
      ensure(node.op != Op::Forget && !node.is_promise, "a promise was not lowered");
      ensure(!is_kernel || within == nullptr, "a kernel is inside another");
    }
    if (stage_ >= Stage::Fused)
      ensure(!node.is_statement() || within != nullptr, "a statement is in no kernel");
    if (stage_ >= Stage::Scheduled && is_kernel)
      ensure(node.note != nullptr && node.note->schedule.has_value(), "a kernel has no schedule");
    if (stage_ == Stage::LaidOut) {
      ensure(!node.is_statement() || is_in(Op::Sweep), "a statement is in no sweep");
      ensure(!node.recurs(), "a recurrence was not expanded");
      ensure(node.op != Op::Reindex || !is_in(Op::Sweep), "a sweep holds a map");
    }
  }

  const Program& program_;
  Stage stage_;
};

}  // namespace

void validate(const Program& program, Stage stage) {
  Validator(program, stage).check(program.body, nullptr);
}

}  // namespace tegula::ir
