#include "cpu/lane_folder.h"

#include <algorithm>
#include <bit>

namespace tegula::cpu {

using namespace ir;

Value LaneFolder::at(const Block& nodes, const VectorPlace& place) {
  const IndexMap map{lanes_, {place.depth, place.column}};
  std::map<Value, Value> copies;
  for (const Node* original : nodes) {
    Node node = *original;
    for (Value& operand : node.operands) operand = copies.at(operand);
    node.shape = lanes_;
    if (node.op != Op::Elementwise && node.op != Op::Constant) node.map = compose(map, node.map);
    copies[original] = add(std::move(node));
  }
  return copies.at(nodes.back());
}

Value LaneFolder::widened(Value value) {
  if (value->dtype == float32) return value;
  return add({.op = Op::Elementwise,
              .dtype = float32,
              .shape = lanes_,
              .operands = {value},
              .primitive = Primitive::Cast});
}

bool LaneFolder::varies(Value value, Value apart_from) {
  if (value == apart_from) return false;
  if (const auto known = varying_.find({value, apart_from}); known != varying_.end())
    return known->second;
  const auto follows = [&](const Expr& e) { return depends_on(e, lane()); };
  const bool result =
      std::ranges::any_of(value->map.index, follows) ||
      std::ranges::any_of(value->map.conditions, follows) ||
      std::ranges::any_of(value->operands, [&](Value v) { return varies(v, apart_from); });
  return varying_[{value, apart_from}] = result;
}

Value LaneFolder::replaced(Value value, std::map<Value, Value>& copies) {
  if (const auto known = copies.find(value); known != copies.end()) return known->second;
  Node node = *value;
  for (Value& operand : node.operands) operand = replaced(operand, copies);
  return copies[value] = add(std::move(node));
}

Value LaneFolder::counting(Value value, Value code, int64_t first) {
  const Value counted = builder_.cast(builder_.index(lanes_, lane() + first), int32);
  std::map<Value, Value> copies = {{code, builder_.cast(counted, code->dtype)}};
  return replaced(value, copies);
}

Value LaneFolder::add(Node node) {
  const auto fails = [](const Expr& condition) { return proves_nonnegative(-condition - 1); };
  if (std::ranges::any_of(node.map.conditions, fails))
    return builder_.constant(node.dtype, lanes_, 0);
  if (node.op == Op::Index) return builder_.index(lanes_, node.map.index[0]);
  if (node.op == Op::Mask) return builder_.mask(node.map);
  const Value simpler = node.op == Op::Elementwise ? simplified(node) : nullptr;
  return simpler != nullptr ? simpler : builder_.add(std::move(node));
}

Value LaneFolder::simplified(const Node& node) {
  const std::vector<Value>& operands = node.operands;
  if (info(node.primitive).exact && std::ranges::all_of(operands, is_constant)) {
    const auto bits = [&](size_t k) { return k < operands.size() ? operands[k]->bits : 0; };
    return builder_.constant(node.dtype, lanes_, evaluate_element(node, bits(0), bits(1), bits(2)));
  }
  if (node.is(Primitive::Select) && is_constant(operands[0]))
    return operands[operands[0]->bits != 0 ? 1 : 2];
  if (node.is(Primitive::ShiftRight) && is_constant(operands[1]) && operands[1]->bits == 0)
    return operands[0];
  if (node.is(Primitive::BitAnd) && is_constant(operands[1])) return low_bits_of_index(node);
  // A byte loses nothing on its way through a 16-bit float.
  if (node.is(Primitive::Cast) && node.dtype == float32 && operands[0]->is(Primitive::Cast)) {
    const Value before = operands[0]->operands[0];
    if (before->dtype == float32 && before->is(Primitive::Cast) && is_float(operands[0]->dtype) &&
        holds_all_of(operands[0]->dtype, before->operands[0]->dtype))
      return before;
  }
  return nullptr;
}

Value LaneFolder::low_bits_of_index(const Node& masking) {
  Value index = masking.operands[0];
  if (index->is(Primitive::Cast) && !index->saturate && itemsize(index->dtype) >= 4)
    index = index->operands[0];
  const Bits count = masking.operands[1]->bits + 1;
  if (index->op != Op::Index || !std::has_single_bit(count) || count > INT32_MAX) return nullptr;
  const std::optional<int64_t> rest =
      mod(index->map.index[0], static_cast<int64_t>(count)).constant();
  return rest ? builder_.constant(masking.dtype, lanes_, *rest) : nullptr;
}

}  // namespace tegula::cpu
