#include "cpu/node_printer.h"

#include <algorithm>
#include <cmath>

#include "codegen/spelling.h"
#include "cpu/short_nans.h"
#include "cpu/sweep_facts.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;

namespace {

/// Each load looks at its companions, so a stencil of many loads must not look at all.
constexpr size_t kMostCompanions = 16;

/// The bits of -1, which reaches nothing.
constexpr Bits kNoIndex = UINT64_MAX;

bool is_constant(Value value, Bits bits) {
  return value->op == Op::Constant && value->bits == bits;
}

bool rounds_to_bfloat(const Node& node) {
  return node.is(Primitive::Cast) && node.dtype == bfloat16 && node.operands[0]->dtype == float32;
}

/// Whether the node puts zeros where a load has no source, which such lanes hold anyway.
bool is_zero_padding(const Node& node, const SweepBody& body, const VectorAccess& access) {
  if (!node.is(Primitive::Select)) return false;
  const Node& mask = *node.operands[0];
  const Node& load = *node.operands[1];
  return mask.op == Op::Mask && load.op == Op::Load && mask.map.conditions == load.map.conditions &&
         is_constant(node.operands[2], 0) && access.pads_with_zeros(body.place_of(load).value());
}

}  // namespace

NodePrinter::NodePrinter(Context& context, const Node& sweep) : c_(context), sweep_(sweep) {
  const auto is_bfloat = [](Value value) { return value->dtype == bfloat16; };
  for (const Node* node : sweep.body) {
    indices_.insert(node->indices().begin(), node->indices().end());
    for (const Value factor : node->is(Primitive::Fma) ? node->operands : Block())
      ++multiply_adds_[factor];
    const bool only_moves = node->op == Op::Load || node->op == Op::Store ||
                            node->op == Op::Constant || node->is(Primitive::Select);
    if (!only_moves && (is_bfloat(node) || std::ranges::any_of(node->operands, is_bfloat)))
      computes_with_bfloat_ = true;
  }
}

/// A register of f16 is the bits as they lie in memory, while one of bf16 is widened.
DType NodePrinter::seen_as(const Node& node) const {
  return node.dtype == bfloat16 && !computes_with_bfloat_ ? float16 : node.dtype;
}

/// Whether it is a load that several multiply-adds share, or one of those.
bool NodePrinter::is_of_stencil(const Node& node) {
  const auto is_shared = [&](Value value) {
    return value->op == Op::Load && multiply_adds_[value] > 1;
  };
  return node.dtype == float32 &&
         (is_shared(&node) ||
          (node.is(Primitive::Fma) && std::ranges::any_of(node.operands, is_shared)));
}

std::string NodePrinter::pointer_for(const Node& access) {
  const std::string pointer = c_.pointer(access.buffer);
  return seen_as(access) == access.dtype ? pointer : text("as_halves(", pointer, ")");
}

std::string NodePrinter::name(Value value) {
  return text("v", numbers_.try_emplace(value, numbers_.size()).first->second);
}

std::string NodePrinter::type_of(const Node& node) const { return register_type(seen_as(node)); }

std::string NodePrinter::declare_lanes(const Node& index, const SweepBody& body) {
  const std::string array = text("at", c_.index_symbols++);
  const auto writes_it = [&](const Node* node) {
    return node->writes() && node->buffer == index.buffer;
  };
  // Only memory that nothing else can change is read again, since the indices were checked before.
  const bool is_kept = index.op == Op::Load && index.indices().empty() &&
                       c_.program.buffers[index.buffer].kind == Buffer::Kind::Local &&
                       std::ranges::none_of(sweep_.body, writes_it);
  const std::optional<Place> place = is_kept ? body.place_of(index) : std::nullopt;
  if (place && place->conditions.empty() &&
      slope(place->offset, axes_of(sweep_.shape)[sweep_.vector_axis]) == 1) {
    c_.out.line("const int64_t* const ", array, " = in_memory(", c_.pointer(index.buffer), " + (",
                c_.print(place->offset), "));");
  } else {
    c_.out.line("int64_t ", array, "[kLanes];");
    c_.out.line("store(", array, ", ", name(&index), ");");
  }
  return array;
}

/// An index that is the same in all lanes becomes a scalar, so that the access stays a vector's.
VectorAccess NodePrinter::take_indices(const Node& node, const SweepBody& body,
                                       const VectorAccess& access, Place& place) {
  std::vector<VectorAccess::LaneIndices> varying;
  for (size_t k = 0; k < node.indices().size(); ++k) {
    const Value index = body.chosen(node.indices()[k]);
    if (body.varies(index)) {
      varying.push_back({indexed_axis(k), name(index), declare_lanes(*index, body)});
      continue;
    }
    const Expr symbol = c_.new_symbol();
    c_.out.line("const int64_t ", c_.print(symbol), " = first_lane(", name(index), ");");
    place.offset = substitute(place.offset, indexed_axis(k), symbol);
    for (Expr& e : place.conditions) e = substitute(e, indexed_axis(k), symbol);
  }
  return access.with_indices(std::move(varying));
}

std::string NodePrinter::load(const Node& node, const SweepBody& body, const VectorAccess& access) {
  std::optional<Place> place = body.place_of(node);
  if (!place) return type_of(node) + "{}";
  std::vector<Place> companions;
  for (const Node* other : body.varies(&node) ? body.inside() : Block()) {
    if (other == &node || other->op != Op::Load || other->buffer != node.buffer ||
        !other->indices().empty() || companions.size() == kMostCompanions)
      continue;
    if (const std::optional<Place> read = body.place_of(*other)) companions.push_back(*read);
  }
  const VectorAccess indexed = take_indices(node, body, access, *place);
  return indexed.load(pointer_for(node), seen_as(node), *place, companions);
}

std::string NodePrinter::to_bfloat(const Node& cast, const SweepBody& body, bool is_stored) {
  return text("to_bfloat<", c_.short_nans.contains(cast.operands[0]) ? "true" : "false", ", ",
              is_stored ? "true" : "false", ">(", name(body.chosen(cast.operands[0])), ")");
}

std::string NodePrinter::value_text(const Node& node, const SweepBody& body,
                                    const VectorAccess& access) {
  switch (node.op) {
    case Op::Constant: return spell_constant(node.bits, seen_as(node));
    case Op::Index: return access.index(body.value_of(node), int64);
    case Op::Mask: {
      const auto conditions = body.conditions_of(node);
      return conditions ? access.mask(*conditions) : "Mask{}";
    }
    case Op::Load: return load(node, body, access);
    default: break;
  }
  if (node.is(Primitive::Cast) && node.dtype == int32 && node.operands[0]->op == Op::Index)
    return access.index(body.value_of(*node.operands[0]), int32);
  if (rounds_to_bfloat(node)) return to_bfloat(node, body, false);
  if (is_zero_padding(node, body, access)) return name(node.operands[1]);
  std::vector<std::string> operands;
  for (const Value operand : node.operands) operands.push_back(name(body.chosen(operand)));
  const std::string result = spell_elementwise(node, operands);
  if (narrows_a_scalar(node)) {
    return text("select(eq(", result, ", ", result, "), ", result, ", ",
                spell_constant(encode(NAN, float32), float32), ")");
  }
  // Bad indices are rare, and a Check has just made the same test, so this branch costs nothing.
  if (indices_.contains(&node) && node.is(Primitive::Select) &&
      is_constant(node.operands[2], kNoIndex))
    return text("any(bit_not(", operands[0], ")) ? ", result, " : ", operands[1]);
  return result;
}

void NodePrinter::store(const Node& node, const SweepBody& body, const VectorAccess& access,
                        const std::string& value) {
  std::optional<Place> place = body.place_of(node);
  if (!place) return;
  const VectorAccess indexed = take_indices(node, body, access, *place);
  const std::string pointer = pointer_for(node);
  c_.out.line(node.op == Op::Atomic
                  ? indexed.atomic(pointer, node.dtype, place->offset, place->conditions, value,
                                   text("by_", info(node.primitive).name),
                                   is_private(c_.program, c_.parallel, node))
                  : indexed.store(pointer, seen_as(node), place->offset, place->conditions, value,
                                  c_.streams(node.buffer)),
              ";");
}

void NodePrinter::check(const Node& node, const SweepBody& body, const VectorAccess& access) {
  const Node& operand = *body.chosen(node.operands[0]);
  const std::string value = name(&operand);
  const bool has_culprit = operand.dtype == int64;
  const std::string failed = access.inside_or(
      has_culprit ? text("ne(", value, ", ", spell_constant(kNoCulprit, int64), ")")
                  : text("bit_not(", value, ")"),
      "Mask{}");
  // Testing the mask first lets the compiler put off working out the culprit until there is one.
  const bool is_masked =
      has_culprit && operand.is(Primitive::Select) && is_constant(operand.operands[2], kNoCulprit);
  const std::string first =
      is_masked ? text("__builtin_expect(any(", name(body.chosen(operand.operands[0])), "), 0) && ")
                : "";
  c_.out.line("if (", first, "any(", failed, ")) ",
              c_.fail(node, has_culprit ? text("culprit(", failed, ", ", value, ")") : ""));
}

void NodePrinter::print(const Block& nodes, const SweepBody& body, const VectorAccess& access) {
  for (const Node* node : nodes) {
    if (node->is_value()) {
      std::string value = value_text(*node, body, access);
      if (is_of_stencil(*node) && body.varies(node)) value = text("in_register(", value, ")");
      // g++ 12 keeps a const pair of registers in memory.
      c_.out.line(itemsize(node->dtype) == 8 ? "" : "const ", type_of(*node), " ", name(node),
                  " = ", value, ";");
    } else if (node->writes()) {
      const Value value = body.chosen(node->operands[0]);
      const bool rounds = node->op == Op::Store && rounds_to_bfloat(*value) &&
                          std::ranges::count(nodes, body.chosen(value->operands[0])) > 0;
      store(*node, body, access, rounds ? to_bfloat(*value, body, true) : name(value));
    } else {
      check(*node, body, access);
    }
  }
}

std::optional<std::string> NodePrinter::copy_of_row(const SweepBody& body,
                                                    const VectorAccess& access) {
  const Block& nodes = body.inside();
  if (nodes.size() != 2 || nodes[0]->op != Op::Load || nodes[1]->op != Op::Store ||
      body.chosen(nodes[1]->operands[0]) != nodes[0] || !nodes[1]->indices().empty())
    return std::nullopt;
  const Node& load = *nodes[0];
  const Node& store = *nodes[1];
  const Expr& length = sweep_.shape.back();
  const Expr coordinate = axes_of(sweep_.shape).back();
  // A store of bool turns any byte into 0 or 1.
  if (load.dtype == bool_ ||
      c_.program.buffers[load.buffer].alias_class == c_.program.buffers[store.buffer].alias_class)
    return std::nullopt;
  Place from = body.place_of(load).value();
  const Place to = body.place_of(store).value();
  const Expr is_long = at_least(length * itemsize(load.dtype), 4 * c_.lanes());
  const auto moves = [&](const Expr& e) { return depends_on(e, coordinate); };
  if (is_long == 0 || slope(from.offset, coordinate) != 1 || slope(to.offset, coordinate) != 1 ||
      std::ranges::any_of(from.conditions, moves) || !to.conditions.empty() ||
      std::ranges::any_of(load.indices(), [&](Value index) { return body.varies(index); }))
    return std::nullopt;

  take_indices(load, body, access, from);
  std::vector<std::string> tests = {c_.print(is_long) + " != 0"};
  for (const Expr& condition : from.conditions) tests.push_back(text(c_.print(condition), " >= 0"));
  if (!c_.streams(store.buffer).empty()) tests.push_back("!" + c_.streams(store.buffer));
  return text("if (", join(tests, " && "), ") copy_run(", c_.pointer(store.buffer), " + (",
              c_.print(to.offset - coordinate), "), ", c_.pointer(load.buffer), " + (",
              c_.print(from.offset - coordinate), "), ", c_.print(length), ");");
}

void NodePrinter::print_newly_fixed(const SweepBody& body, const SweepBody& whole,
                                    const VectorAccess& access) {
  Block nodes = body.outside();
  std::erase_if(nodes, [&](const Node* node) { return !whole.varies(node); });
  print(nodes, body, access);
}

}  // namespace tegula::cpu
