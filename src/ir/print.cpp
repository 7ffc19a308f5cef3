#include <array>
#include <set>
#include <unordered_map>

#include "ir/schedule.h"
#include "support/fail.h"

namespace tegula::ir {
namespace {

/// As ", total 0 of {$2 = add $0, $1; $2}".
std::string describe_steps(const Node& node) {
  const Recurrence& recurrence = node.recurrence;
  const auto names = [](const std::vector<int>& numbers) {
    return join(numbers, ", ", [](int number) { return text("$", number); });
  };
  std::string out =
      text(recurrence.is_reversed ? " reversed" : "", ", total ", node.total, " of {");
  size_t number = recurrence.results.size() + node.operands.size();
  for (const Recurrence::Step& step : recurrence.steps)
    out += text("$", number++, " = ", info(step.primitive).name, " ", names(step.operands), "; ");
  return text(out, names(recurrence.results), "}");
}

class Printer {
 public:
  std::string print(const Program& program) {
    constexpr std::array kKinds = {"argument", "output", "temporary", "local"};
    print(program.body, "");
    std::string header;
    for (const int id : buffers_) {
      const Buffer& buffer = program.buffers[id];
      header += text("b", id, ": ", kKinds.at(static_cast<size_t>(buffer.kind)), " ", buffer.dtype,
                     format_shape(buffer.shape), " strides ", format_shape(buffer.strides), "\n");
    }
    return header + out_;
  }

 private:
  void print(const Block& block, const std::string& indent) {
    for (const Node* node : block) {
      if (node->buffer >= 0) buffers_.insert(node->buffer);
      out_ += indent;
      if (node->is_value()) {
        out_ += text(name(node), ": ", node->dtype, format_shape(node->shape), " = ");
      }
      out_ += describe(*node);
      if (node->rivals == Rivals::InOrder) out_ += " in order";
      if (node->note && node->note->schedule) out_ += text(" (", *node->note->schedule, ")");
      if (node->origin && node->origin->line > 0 && !node->is_region()) {
        out_ += text("  # ", node->origin->op, ", line ", node->origin->line);
      }
      out_ += node->is_region() ? ":\n" : "\n";
      print(node->body, indent + "  ");
    }
  }

  std::string name(Value value) {
    return text("%", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  std::string describe(const Node& node) {
    const std::string operands = join(node.operands, ", ", [&](Value v) { return name(v); });
    const std::string place = text("b", node.buffer, node.map);
    const std::string_view primitive = info(node.primitive).name;
    const std::string range = text(join(node.symbols), " in ", format_shape(node.shape));
    std::string order = node.order.is_tree() ? "" : text(" in ", node.order.lanes, " lanes");
    if (node.order.run > 1) order += text(" by runs of ", node.order.run);
    if (node.recurs())
      return text(node.op == Op::Scan ? "scan " : "reduce ", operands, describe_steps(node));
    switch (node.op) {
      case Op::Constant: return format_element(node.bits, node.dtype);
      case Op::Index: return text("index ", node.map.index[0]);
      case Op::Mask: return text("mask ", node.map);
      case Op::Elementwise:
        if (!node.is(Primitive::Cast)) return text(primitive, " ", operands);
        return text("cast ", operands, " ", node.rounding, node.saturate ? " saturate" : "");
      case Op::Reindex: return text(operands, node.map);
      case Op::Reduce: return text("reduce ", primitive, " ", operands, order);
      case Op::Matmul: return text("matmul ", operands);
      case Op::Scan: return text("scan ", primitive, " ", operands, order);
      case Op::Sort: return text("sort ", operands);
      case Op::Load: return operands.empty() ? place : text(place, " at ", operands);
      case Op::Store: return text(place, " = ", operands);
      case Op::Atomic: return text("atomic ", place, " ", primitive, "= ", operands);
      case Op::Accumulate: return text(place, " ", primitive, "= ", operands, order);
      case Op::Check: return text("check ", operands);
      case Op::Bind: return text(node.symbols[0], " = ", operands);
      case Op::Require: return text("require ", node.condition);
      case Op::Print: return text(node.message.is_path ? "dump " : "print ", operands);
      case Op::Forget: return text("forget b", node.buffer);
      case Op::Barrier: return text("barrier on b", node.buffer);
      case Op::Group:
        return text("group with row axes ", join(node.row_axes, " ", [](const auto& axes) {
                      return text("(", join(axes), ")");
                    }));
      case Op::Parallel: return text("parallel ", range);
      case Op::Batch: return "batch";
      case Op::Loop: return text("loop ", range);
      case Op::When:
        return node.library ? "unless a library does it" : text("when ", node.condition);
      case Op::Sweep:
        return text("sweep ", format_shape(node.shape), " with lanes along dim ", node.vector_axis);
    }
    bug("unknown op");
  }

  std::string out_;
  std::unordered_map<Value, size_t> numbers_;
  std::set<int> buffers_;
};

}  // namespace

std::string to_string(const Program& program) { return Printer().print(program); }

}  // namespace tegula::ir
