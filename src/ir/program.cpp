#include "ir/program.h"

#include <algorithm>
#include <unordered_set>

#include "support/fail.h"

namespace tegula::ir {
namespace {

void validate_elementwise(const Node& node) {
  const PrimitiveInfo& row = info(node.primitive);
  ensure(static_cast<int>(node.operands.size()) == row.arity, "wrong number of operands");
  for (const Value operand : node.operands) ensure(operand->shape == node.shape, "shapes differ");
  const DType from = node.operands.back()->dtype;
  if (node.is(Primitive::Cast)) return;
  if (node.is(Primitive::Bitcast)) {
    ensure(itemsize(from) == itemsize(node.dtype), "a bitcast changes the width");
  } else if (node.is(Primitive::Select)) {
    ensure(node.operands[0]->dtype == bool_ && node.operands[1]->dtype == from,
           "bad dtypes in a select");
  } else {
    for (const Value operand : node.operands) ensure(operand->dtype == from, "dtypes differ");
    ensure(row.meaning[static_cast<size_t>(from)] != nullptr, text(row.name, " on ", from));
  }
}

void validate_matmul(const Node& node) {
  Shape left = node.shape;
  Shape right = node.shape;
  left.back() = right[right.size() - 2] = node.operands[0]->shape.back();
  ensure(node.operands[0]->shape == left && node.operands[1]->shape == right &&
             node.operands[2]->shape == node.shape && node.operands[2]->dtype == node.dtype,
         "the operands of a matmul do not fit");
}

void validate_block(const Program& program, const Block& block) {
  std::unordered_set<Value> defined;
  for (const Node* node : block) {
    for (const Value operand : node->operands) {
      ensure(defined.contains(operand), "an operand is not defined earlier in its block");
    }
    if (node->is_value()) defined.insert(node);
    if (node->op == Op::Elementwise) validate_elementwise(*node);
    for (const Value index : node->indices())
      ensure(index->shape == node->shape && index->dtype == int64, "bad indices");
    if (node->op == Op::Matmul) validate_matmul(*node);
    if (node->op == Op::Reindex) {
      ensure(node->map.index.size() == node->operands[0]->shape.size(), "a map has the wrong rank");
    }
    if (node->op == Op::Load || node->writes()) {
      const Buffer& buffer = program.buffers.at(node->buffer);
      ensure(node->map.index.size() == buffer.shape.size(), "a map has the wrong rank");
      ensure(node->dtype == buffer.dtype, "an access has the wrong dtype");
    }
    if (node->writes()) {
      ensure(node->operands[0]->shape == node->map.domain, "a store has the wrong shape");
      ensure(node->map.conditions.size() == node->indices().size(), "a store has conditions");
    }
    validate_block(program, node->body);
  }
}

}  // namespace

std::string Origin::describe(std::string_view message) const {
  std::string out = text("[", op, "] ", message);
  if (!file.empty()) out += text("\n  at ", file, ":", line);
  return out;
}

std::string Fault::filled(std::span<const int64_t> values) const {
  std::string out = message;
  for (const int64_t value : values) {
    if (const size_t at = out.find("{}"); at != std::string::npos) out.replace(at, 2, text(value));
  }
  return out;
}

std::string Origin::also() const { return file.empty() ? "" : text("\n  and ", file, ":", line); }

int Program::add_buffer(Buffer::Kind kind, DType dtype, const Shape& shape) {
  const int id = static_cast<int>(buffers.size());
  buffers.push_back({kind, dtype, shape, contiguous_strides(shape), -1, id});
  return id;
}

Program Program::empty_copy() const { return {buffers, {}, symbol_count, arena, returned_scalars}; }

Program Program::fork() const {
  return {buffers, body, symbol_count, std::make_shared<Arena>(Arena{{}, arena->next_id, arena}),
          returned_scalars};
}

void for_each_node(const Block& block, const std::function<void(const Node&)>& visit) {
  for (const Node* node : block) {
    visit(*node);
    for_each_node(node->body, visit);
  }
}

bool any_node(const Block& block, const std::function<bool(const Node&)>& test) {
  return std::ranges::any_of(
      block, [&](const Node* node) { return test(*node) || any_node(node->body, test); });
}

bool any_node(const Block& block, Op op) {
  return any_node(block, [op](const Node& node) { return node.op == op; });
}

Bits evaluate_element(const Node& node, Bits a, Bits b, Bits c) {
  const DType from = node.operands.front()->dtype;
  switch (node.primitive) {
    case Primitive::Cast: return cast_bits(a, from, node.dtype, node.rounding, node.saturate);
    case Primitive::Bitcast: return a;
    case Primitive::Select: return a != 0 ? b : c;
    default: return info(node.primitive).meaning[static_cast<size_t>(from)](a, b, c);
  }
}

void validate(const Program& program) { validate_block(program, program.body); }

}  // namespace tegula::ir
