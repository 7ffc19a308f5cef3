#include "ops/marks.h"

#include <algorithm>
#include <map>
#include <utility>

#include "ops/common.h"

namespace tegula::ops {
namespace {

using ir::Node;
using ir::Op;

/// The plain Load of which `value` is a mark, or null.
Value marked_load(Value value) {
  if (!is_mark(value)) return nullptr;
  while (is_mark(value)) value = value->operands[0];
  return value->op == Op::Load && value->operands.empty() ? value : nullptr;
}

/// By buffer, the Load that it is a copy of, where neither side is written afterwards.
std::map<int, Value> marked_copies(const ir::Program& program) {
  std::map<int, int> write_counts, last_writes;
  for (const Node* step : program.body) {
    ir::for_each_node({step}, [&](const Node& node) {
      if (!node.writes() && node.op != Op::Barrier) return;
      ++write_counts[node.buffer];
      last_writes[program.buffers[node.buffer].alias_class] = step->id;
    });
  }
  std::map<int, Value> copies;
  for (const Node* store : program.body) {
    const Value load = store->op == Op::Store ? marked_load(store->operands[0]) : nullptr;
    if (load == nullptr || write_counts[store->buffer] != 1) continue;
    const ir::Buffer& copy = program.buffers[store->buffer];
    if (copy.kind == ir::Buffer::Kind::Temporary && store->map.is_identity_of(copy.shape) &&
        last_writes[program.buffers[load->buffer].alias_class] < load->id)
      copies.emplace(store->buffer, load);
  }
  return copies;
}

}  // namespace

Value RuleUse::first_output() const {
  return *std::ranges::find_if(outputs, [](Value output) { return output != nullptr; });
}

Tape& tape() { return trace().tape(); }

Tape::On::On(std::function<bool()> is_paused) : tape_(tape()), outer_pause_(tape_.is_paused_) {
  ++tape_.depth_;
  if (is_paused) tape_.is_paused_ = std::move(is_paused);
}

Tape::On::~On() {
  --tape_.depth_;
  tape_.is_paused_ = std::move(outer_pause_);
}

Tape::Resumed::Resumed() : tape_(tape()), pause_(std::exchange(tape_.is_paused_, nullptr)) {}

Tape::Resumed::~Resumed() { tape_.is_paused_ = std::move(pause_); }

const RuleUse* Tape::use_of(const Node* node) const {
  const auto found = is_mark(node) ? uses.find(node) : uses.end();
  return found == uses.end() ? nullptr : found->second.get();
}

Value mark(Value value) {
  return builder().add({.op = Op::Reindex,
                        .dtype = value->dtype,
                        .shape = value->shape,
                        .operands = {value},
                        .bits = ++trace().scope()->marks_taken,
                        .map = IndexMap::identity(value->shape)});
}

Values with_rule(Values outputs, RuleUse use) {
  if (!tape().is_on()) return outputs;
  for (Value& output : outputs) output = mark(output);
  use.outputs = outputs;
  const auto shared = std::make_shared<const RuleUse>(std::move(use));
  for (const Value output : outputs) tape().uses.emplace(output, shared);
  return outputs;
}

Formula with_rule(const Formula& y, const std::vector<Formula>& x, Slopes slopes) {
  if (!tape().is_on() || !is_float(y.dtype())) return y;
  const auto pull = [slopes = std::move(slopes)](const Pull& asked) {
    std::vector<Formula> inputs;
    for (const Value input : asked.inputs) inputs.push_back(formula(input));
    Values gradients;
    for (const Formula& g : slopes(formula(asked.cotangents[0]), formula(asked.outputs[0]), inputs))
      gradients.push_back(g.value());
    return gradients;
  };
  RuleUse use{{pull}, {}};
  for (const Formula& input : x) use.inputs.push_back(input.value());
  return formula(with_rule({y.value()}, std::move(use))[0]);
}

Value without_gradient(Value y) { return is_float(y->dtype) ? with_rule({y}, {})[0] : y; }

Value with_gradient_of(Value y, Value twin) {
  const Rule same = {[](const Pull& asked) { return asked.cotangents; }};
  return is_float(y->dtype) ? with_rule({y}, {same, {twin}})[0] : y;
}

ir::Program drop_marked_copies(ir::Program program) {
  const std::map<int, Value> copies = marked_copies(program);
  if (copies.empty()) return program;
  ir::Builder builder(program.empty_copy());
  builder.never_reuse_loads();
  ir::rewrite_nested(builder, program.body, [&](const Node& /*original*/, Node node) -> Value {
    while (copies.contains(node.buffer)) {
      if (node.op != Op::Load) return nullptr;
      const Value source = copies.at(node.buffer);
      node.buffer = source->buffer;
      node.map = compose(node.map, source->map);
    }
    return builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::ops
