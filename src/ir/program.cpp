#include "ir/program.h"

#include <algorithm>
#include <tuple>

#include "support/fail.h"

namespace tegula::ir {
namespace {

/// Every field is named, so a new one does not compile until it has its place here. A fault's
/// message is left out, as it may show the sizes of one call.
auto meaning_of(const Node& node) {
  [[maybe_unused]] const auto& [op, dtype, shape, operands, primitive, rounding, saturate,
                                allows_tf32, order, recurrence, total, bits, map, buffer, condition,
                                fault, message, is_promise, rivals, symbols, body, row_axes,
                                is_uneven, library, note, vector_axis, origin, id] = node;
  return std::tie(op, dtype, primitive, rounding, saturate, allows_tf32, order, recurrence, total,
                  bits, buffer, shape, map, condition, fault.kind, message, is_promise, rivals,
                  symbols, row_axes, is_uneven, library, vector_axis);
}

Bits apply(const auto& step, DType from, Bits a, Bits b, Bits c) {
  switch (step.primitive) {
    case Primitive::Cast: return cast_bits(a, from, step.dtype, step.rounding, step.saturate);
    case Primitive::Bitcast: return a;
    case Primitive::Select: return a != 0 ? b : c;
    default: return info(step.primitive).meaning[static_cast<size_t>(from)](a, b, c);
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

bool have_same_meaning(const Node& a, const Node& b) { return meaning_of(a) == meaning_of(b); }

int Program::add_buffer(Buffer::Kind kind, DType dtype, const Shape& shape) {
  const int id = static_cast<int>(buffers.size());
  buffers.push_back({kind, dtype, shape, contiguous_strides(shape), -1, id});
  return id;
}

Program Program::empty_copy() const {
  return {buffers, {}, symbol_count, arena, returned_scalars, hints};
}

Program Program::fork() const {
  return {buffers,          body,
          symbol_count,     std::make_shared<Arena>(Arena{{}, arena->next_id, arena}),
          returned_scalars, hints};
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
  return apply(node, node.operands.front()->dtype, a, b, c);
}

Bits evaluate_element(const Recurrence::Step& step, DType from, Bits a, Bits b, Bits c) {
  return apply(step, from, a, b, c);
}

}  // namespace tegula::ir
