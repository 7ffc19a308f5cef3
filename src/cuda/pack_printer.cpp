#include "cuda/pack_printer.h"

#include "codegen/spelling.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;

namespace {

/// Whether a packed Store takes f32, and rounds it in pairs.
bool rounds_pairs(const Node& store) {
  return store.op == Op::Store && (store.dtype == float16 || store.dtype == bfloat16) &&
         store.operands[0]->is(Primitive::Cast) && store.operands[0]->operands[0]->dtype == float32;
}

}  // namespace

std::string combiner(const Node& node) { return text("by_", info(node.primitive).name); }

std::string identity(const Node& reduce) {
  return spell_constant(identity_of(reduce.primitive, reduce.dtype), reduce.dtype);
}

PackPrinter::PackPrinter(KernelContext& context, const Node& sweep, PackLayout layout)
    : c_(context), sweep_(sweep), layout_(std::move(layout)) {
  for (const Node* node : sweep.body) {
    if (node->op == Op::Store && node->operands[0]->op == Op::Reduce) {
      totals_.push_back(node);
    } else if (node->op != Op::Reduce) {
      pointwise_.push_back(node);
      if (moves_packs(*node)) packed_.insert(node);
    }
  }
}

void PackPrinter::for_each_total(const std::function<void(size_t, const Node&)>& visit) const {
  for (size_t k = 0; k < totals_.size(); ++k) visit(k, *totals_[k]->operands[0]);
}

Expr PackPrinter::place_in_pack() const {
  return axis(static_cast<int>(sweep_.shape.size()) + 1, layout_.size);
}

Expr PackPrinter::by_packs(const Expr& e) const {
  const Expr pack =
      axis(static_cast<int>(sweep_.shape.size()), ceil_div(sweep_.shape.back(), layout_.size));
  return substitute(e, axes_of(sweep_.shape).back(), pack * layout_.size + place_in_pack());
}

/// Whether the access can be a whole aligned pack, given conditions that this notes.
bool PackPrinter::moves_packs(const Node& node) {
  if (node.buffer < 0 || c_.schedule.is_in_registers(node.buffer) || !layout_.moves_together ||
      layout_.size == 1 || !node.indices().empty())
    return false;
  // Wide accesses would change places with an atomic on the same element.
  const auto is_updated = [&](const Node& other) {
    return other.op == Op::Atomic && other.buffer == node.buffer;
  };
  if (any_node(sweep_.body, is_updated)) return false;
  const Expr last = axes_of(sweep_.shape).back();
  const auto is_linear = [&](const Expr& e) { return slope(e, last).has_value(); };
  if (last.is_constant() || !std::ranges::all_of(node.map.conditions, is_linear)) return false;
  Expr offset = c_.offset_of(node);
  Expr along = last;
  if (!is_linear(offset)) {
    // A blocked layout is contiguous only within its blocks, which may still hold whole packs.
    along = place_in_pack();
    offset = by_packs(offset);
  }
  if (slope(offset, along) != 1) return false;
  const int bytes = std::min(16, layout_.size * itemsize(node.dtype));
  const Expr is_aligned = alignment_condition(offset, along, bytes / itemsize(node.dtype));
  const Expr is_whole = equals(mod(sweep_.shape.back(), layout_.size), 0);
  if (is_aligned == 0 || is_whole == 0) return false;
  c_.packing.require(is_aligned);
  c_.packing.require(is_whole);
  if (!c_.schedule.memory.buffers.contains(node.buffer)) {
    int& alignment = c_.packing.alignments[node.buffer];
    alignment = std::max(alignment, bytes);
  }
  return true;
}

std::string PackPrinter::name(Value value) {
  return text("v", numbers_.try_emplace(value, numbers_.size()).first->second);
}

/// One of the node's expressions, at element `k` of the pack.
std::string PackPrinter::at(const Node& node, const Expr& e, const std::string& k) {
  const int last = static_cast<int>(sweep_.shape.size()) - 1;
  std::map<int, std::string> names = {{last, k == "0" ? "first" : text("(first + ", k, ")")}};
  for (size_t i = 0; i < node.indices().size(); ++i)
    names[indexed_axis(i).atom()->id] = name(node.indices()[i]);
  const Expr along = axes_of(sweep_.shape).back();
  if (along.is_constant() || slope(e, along)) return c_.names.expr(e, names);
  // A quotient that is the same throughout the pack then loses its `k`, and is loaded once.
  names[last + 1] = text("floor_div(first, ", layout_.size, ")");
  names[last + 2] = k;
  return c_.names.expr(by_packs(e), names);
}

std::string PackPrinter::address(const Node& access, const std::string& k) {
  return text(c_.pointer(access.buffer), " + (", at(access, c_.offset_of(access), k), ")");
}

std::string PackPrinter::holds(const Node& node, const std::string& k) {
  if (node.map.conditions.empty()) return "true";
  return join(node.map.conditions, " && ",
              [&](const Expr& e) { return text(at(node, e, k), " >= 0"); });
}

std::string PackPrinter::load_one(const Node& load) {
  const std::string element = text("load(", address(load, "k"), ")");
  if (load.map.conditions.empty()) return element;
  return text(holds(load, "k"), " ? ", element, " : ", register_type(load.dtype), "{}");
}

std::string PackPrinter::value_text(const Node& node) {
  switch (node.op) {
    case Op::Constant: return spell_constant(node.bits, node.dtype);
    case Op::Index: return at(node, node.map.index[0], "k");
    case Op::Mask: return holds(node, "k");
    case Op::Load: {
      if (c_.schedule.is_in_registers(node.buffer)) return layout_.slot(node);
      if (!packed_.contains(&node)) return load_one(node);
      return text(name(&node), "_is_packed ? ", name(&node), "_pack[k] : (", load_one(node), ")");
    }
    default: break;
  }
  std::vector<std::string> operands;
  for (const Value operand : node.operands) operands.push_back(name(operand));
  return spell_elementwise(node, operands);
}

void PackPrinter::print_effect(const Node& node) {
  const Value operand = node.operands[0];
  const std::string value = name(operand);
  if (node.op == Op::Check && operand->dtype == int64)
    return c_.out.line("if (", value, " != ", kNoCulprit, ") ", c_.report(node, value));
  if (node.op == Op::Check) return c_.out.line("if (!", value, ") ", c_.report(node));
  if (c_.schedule.is_in_registers(node.buffer)) {
    const auto& fragments = c_.schedule.fragments.buffers;
    const bool stays_wide =
        fragments.contains(node.buffer) && fragments.at(node.buffer).is_rounded_late;
    return c_.out.line(layout_.slot(node), " = ", stays_wide ? name(operand->operands[0]) : value,
                       ";");
  }
  std::string guard = layout_.is_writer.empty() ? "" : text("if (", layout_.is_writer, ") ");
  if (!node.indices().empty()) guard += text("if (", holds(node, "k"), ") ");
  if (packed_.contains(&node)) {
    guard = text("if (kPacked) ", name(&node),
                 "_pack[k] = ", rounds_pairs(node) ? name(operand->operands[0]) : value, "; else ");
  }
  c_.out.line(guard, node.op == Op::Atomic ? text("atomic<", combiner(node), ">(") : "store(",
              address(node, "k"), ", ", value, ");");
}

void PackPrinter::print(const std::string& is_absent, const std::function<void()>& finish_element) {
  const std::string last = text(layout_.size - 1);
  for (const Node* node : pointwise_) {
    if (!packed_.contains(node)) continue;
    c_.out.line(register_type(rounds_pairs(*node) ? float32 : node->dtype), " ", name(node),
                "_pack[", layout_.size, "] = {};");
    if (node->op != Op::Load) continue;
    // Conditions are linear, so they hold throughout if they hold at both ends.
    const std::string whole = node->map.conditions.empty()
                                  ? ""
                                  : text(" && ", holds(*node, "0"), " && ", holds(*node, last));
    c_.out.line("const bool ", name(node), "_is_packed = kPacked", whole, ";");
    c_.out.line("if (", name(node), "_is_packed) load_pack(", address(*node, "0"), ", ", name(node),
                "_pack);");
  }
  c_.loop("TEGULA_UNROLL", text("int k = 0; k < ", layout_.size, "; ++k"), [&] {
    if (!is_absent.empty()) c_.out.line("if (", is_absent, ") continue;");
    for (const Node* node : pointwise_) {
      if (!node->is_value()) {
        print_effect(*node);
        continue;
      }
      const std::string value = value_text(*node);
      c_.out.line("const ", register_type(node->dtype), " ", name(node), " = ", value, ";");
    }
    finish_element();
  });
  for (const Node* node : pointwise_) {
    if (node->op != Op::Store || !packed_.contains(node)) continue;
    c_.out.line("if (kPacked) ", rounds_pairs(*node) ? "store_rounded_pack(" : "store_pack(",
                address(*node, "0"), ", ", name(node), "_pack);");
  }
}

}  // namespace tegula::cuda
