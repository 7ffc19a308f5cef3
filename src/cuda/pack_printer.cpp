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
    : c_(context),
      sweep_(sweep),
      layout_(std::move(layout)),
      packs_(context, sweep, layout_.axis, layout_.size) {
  for (const Node* node : sweep.body) {
    if (node->op == Op::Store && node->operands[0]->op == Op::Reduce) {
      totals_.push_back(node);
    } else if (node->op != Op::Reduce) {
      pointwise_.push_back(node);
    }
  }
  for (const Node* node : pointwise_) {
    // Wide accesses would change places with an atomic on the same element.
    const auto is_updated = [&](const Node& other) {
      return other.op == Op::Atomic && other.buffer == node->buffer;
    };
    if (node->buffer < 0 || c_.schedule.is_in_registers(node->buffer) ||
        any_node(sweep.body, is_updated) ||
        !std::ranges::all_of(node->indices(), [&](Value index) { return is_uniform(index); }))
      continue;
    const std::optional<Window> window = packs_.window_of(*node);
    if (!window) continue;
    windows_.emplace(node, *window);
    for (const Value index : node->indices()) lead_with(index);
  }
}

bool PackPrinter::is_uniform(Value value) {
  if (const auto known = is_uniform_.find(value); known != is_uniform_.end()) return known->second;
  const auto varies = [&](const Expr& e) {
    return !packs_.place().is_constant() && depends_on(packs_.by_packs(e), packs_.place());
  };
  const bool may_change =
      value->op == Op::Load && (c_.schedule.is_in_registers(value->buffer) ||
                                is_written_in(c_.program, sweep_.body, value->buffer));
  return is_uniform_[value] =
             !may_change && std::ranges::none_of(value->map.index, varies) &&
             std::ranges::none_of(value->map.conditions, varies) &&
             std::ranges::all_of(value->operands, [&](Value each) { return is_uniform(each); });
}

void PackPrinter::lead_with(Value value) {
  if (!leading_.insert(value).second) return;
  for (const Value operand : value->operands) lead_with(operand);
}

bool PackPrinter::has_wide_loads() const {
  return std::ranges::any_of(windows_, [](const auto& entry) { return entry.first->is_value(); });
}

void PackPrinter::for_each_total(const std::function<void(size_t, const Node&)>& visit) const {
  for (size_t k = 0; k < totals_.size(); ++k) visit(k, *totals_[k]->operands[0]);
}

std::string PackPrinter::name(Value value) {
  return text("v", numbers_.try_emplace(value, numbers_.size()).first->second);
}

/// One of the node's expressions, at element `k` of the pack.
std::string PackPrinter::at(const Node& node, const Expr& e, const std::string& k) {
  std::map<int, std::string> names = {
      {layout_.axis, k == "0" ? "first" : text("(first + ", k, ")")}};
  for (size_t i = 0; i < node.indices().size(); ++i)
    names[indexed_axis(i).atom()->id] = name(node.indices()[i]);
  const Expr along = axes_of(sweep_.shape)[layout_.axis];
  if (along.is_constant() || slope(e, along)) return c_.names.expr(e, names);
  // A quotient that is the same throughout the pack then loses its `k`, and is loaded once.
  names[packs_.number_axis()] = text("floor_div(first, ", layout_.size, ")");
  names[packs_.number_axis() + 1] = k;
  std::vector<Expr> needs;
  const Expr settled = packs_.settled(e, needs);
  const std::string general = c_.names.expr(packs_.by_packs(e), names);
  if (needs.empty() || k == "0") return general;
  for (const Expr& need : needs) c_.packing.require(need);
  return text("(kPacked ? ", c_.names.expr(settled, names), " : ", general, ")");
}

std::string PackPrinter::address(const Node& access, const std::string& k) {
  return text(c_.pointer(access.buffer), " + (", at(access, c_.offset_of(access), k), ")");
}

std::string PackPrinter::holds(const Node& node, const std::string& k) {
  if (node.map.conditions.empty()) return "true";
  return join(node.map.conditions, " && ", [&](const Expr& e) {
    std::vector<Expr> needs;
    const std::string own = at(node, e, k), first = at(node, e, "0");
    if (own == first || !packs_.is_all_or_none(e, needs)) return text(own, " >= 0");
    for (const Expr& need : needs) c_.packing.require(need);
    return text("(kPacked ? ", first, " : ", own, ") >= 0");
  });
}

std::string PackPrinter::window_address(const Node& access) {
  const int64_t place = windows_.at(&access).places[0];
  return text(address(access, "0"), place == 0 ? "" : text(" - ", place));
}

std::string PackPrinter::window_element(const Node& access) {
  const Window& window = windows_.at(&access);
  const bool is_in_order =
      window.size == layout_.size && window.places[0] == 0 &&
      std::ranges::adjacent_find(window.places, std::greater_equal()) == window.places.end();
  return text(name(&access), "_pack[",
              is_in_order ? "k" : text("nth(k, ", join(window.places), ")"), "]");
}

std::string PackPrinter::load_one(const Node& load, const std::string& k) {
  const std::string element = text("load(", address(load, k), ")");
  // Where its conditions fail a load may give anything, and without them equal loads become one.
  if (load.map.conditions.empty() || stays_inside(c_.program, load)) return element;
  return text(holds(load, k), " ? ", element, " : ", register_type(load.dtype), "{}");
}

void PackPrinter::print_value(const Node& node, const std::string& k) {
  std::string value;
  if (node.op == Op::Constant) {
    value = spell_constant(node.bits, node.dtype);
  } else if (node.op == Op::Index) {
    value = at(node, node.map.index[0], k);
  } else if (node.op == Op::Mask) {
    value = holds(node, k);
  } else if (node.op != Op::Load) {
    std::vector<std::string> operands;
    for (const Value operand : node.operands) operands.push_back(name(operand));
    value = spell_elementwise(node, operands);
  } else if (c_.schedule.is_in_registers(node.buffer)) {
    value = layout_.slot(node);
  } else if (!windows_.contains(&node)) {
    value = load_one(node, k);
  } else {
    value = text(windows_.at(&node).is_all_or_none ? "kPacked" : name(&node) + "_is_packed", " ? ",
                 window_element(node), " : (", load_one(node, k), ")");
  }
  c_.out.line("const ", register_type(node.dtype), " ", name(&node), " = ", value, ";");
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
  if (windows_.contains(&node)) {
    guard = text("if (kPacked) ", window_element(node), " = ",
                 rounds_pairs(node) ? name(operand->operands[0]) : value, "; else ", guard);
  }
  c_.out.line(guard, node.op == Op::Atomic ? text("atomic<", combiner(node), ">(") : "store(",
              address(node, "k"), ", ", value, ");");
}

/// Declares its registers, and loads them.
void PackPrinter::print_window(const Node& access) {
  const Window& window = windows_.at(&access);
  const std::string own = name(&access);
  c_.out.line(register_type(rounds_pairs(access) ? float32 : access.dtype), " ", own, "_pack[",
              window.size, "] = {};");
  if (access.op != Op::Load) return;
  std::string is_whole = "kPacked";
  if (!access.map.conditions.empty()) is_whole += text(" && ", holds(access, "0"));
  if (!window.is_all_or_none) {
    // Conditions are linear, so they hold throughout if they hold at both ends.
    c_.out.line("const bool ", own, "_is_packed = ", is_whole, " && ",
                holds(access, text(layout_.size - 1)), ";");
    is_whole = own + "_is_packed";
  }
  c_.out.line("if (", is_whole, ") load_pack(", window_address(access), ", ", own, "_pack);");
}

void PackPrinter::print(const std::string& is_absent, const std::function<void()>& finish_element) {
  for (const Node* node : pointwise_) {
    if (leading_.contains(node)) print_value(*node, "0");
    if (windows_.contains(node)) print_window(*node);
  }
  c_.loop("TEGULA_UNROLL", text("int k = 0; k < ", layout_.size, "; ++k"), [&] {
    if (!is_absent.empty()) c_.out.line("if (", is_absent, ") continue;");
    for (const Node* node : pointwise_) {
      if (!leading_.contains(node))
        node->is_value() ? print_value(*node, "k") : print_effect(*node);
    }
    finish_element();
  });
  for (const Node* node : pointwise_) {
    if (node->op != Op::Store || !windows_.contains(node)) continue;
    c_.out.line("if (kPacked", node->map.conditions.empty() ? "" : " && " + holds(*node, "0"), ") ",
                rounds_pairs(*node) ? "store_rounded_pack(" : "store_pack(", window_address(*node),
                ", ", name(node), "_pack);");
  }
}

}  // namespace tegula::cuda
