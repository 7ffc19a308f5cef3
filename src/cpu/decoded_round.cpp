#include "cpu/decoded_round.h"

#include <algorithm>
#include <bit>
#include <map>

#include "cpu/isa.h"

namespace tegula::cpu {

using namespace ir;

namespace {

constexpr int64_t kCodes = 16;

bool is_constant(Value value) { return value->op == Op::Constant; }

bool keeps_low_bits(const Node& node) {
  return (node.is(Primitive::Cast) || node.is(Primitive::Bitcast)) && !node.saturate &&
         is_integer(node.dtype) && is_integer(node.operands[0]->dtype);
}

/// A bound on an integer that is known not to be negative.
std::optional<Bits> most_of(Value value) {
  if (!is_integer(value->dtype)) return std::nullopt;
  const auto of = [&](size_t k) { return most_of(value->operands[k]); };
  std::optional<Bits> most;
  if (is_constant(value)) most = value->bits;
  if (keeps_low_bits(*value)) most = of(0);
  if (value->is(Primitive::BitAnd)) most = std::min(of(0).value_or(UINT64_MAX), of(1).value_or(UINT64_MAX));
  if (value->is(Primitive::ShiftRight) && is_constant(value->operands[1])) {
    if (const std::optional<Bits> shifted = of(0))
      most = *shifted >> value->operands[1]->bits % bit_width(value->dtype);
  }
  const auto highest = static_cast<Bits>(highest_value(value->dtype));
  if (most && *most <= highest) return most;
  return is_unsigned(value->dtype) && !is_storage_only(value->dtype) ? std::optional(highest) : std::nullopt;
}

/// The least work that has the low four bits of `code`.
Value with_any_high_bits(Value code) {
  const bool keeps_them = keeps_low_bits(*code) || (code->is(Primitive::BitAnd) && is_constant(code->operands[1]) &&
                                                    code->operands[1]->bits % kCodes == kCodes - 1);
  return keeps_them && itemsize(code->operands[0]->dtype) <= 4 ? with_any_high_bits(code->operands[0]) : code;
}

class Folder {
 public:
  Folder(Builder& builder, Shape lanes) : builder_(builder), lanes_(std::move(lanes)) {}

  /// The last of `nodes`, in the lanes of the vector at `place`.
  Value at(const Block& nodes, const VectorPlace& place) {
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

  Value widened(Value value) {
    if (value->dtype == float32) return value;
    return add({.op = Op::Elementwise, .dtype = float32, .shape = lanes_, .operands = {value}, .primitive = Primitive::Cast});
  }

  /// If `weight` differs from lane to lane only through four bits: those, and its table.
  std::optional<DecodedRound::Result> as_look_up(Value weight) {
    Block open = {weight};
    for (size_t k = 0; k < open.size(); ++k) {
      const Value code = open[k];
      if (!varies(code, nullptr)) continue;
      if (most_of(code).value_or(kCodes) < kCodes && !is_storage_only(code->dtype) && itemsize(code->dtype) <= 4 &&
          !varies(weight, code))
        return DecodedRound::Result{with_any_high_bits(code), table_of(weight, code)};
      std::ranges::copy_if(code->operands, std::back_inserter(open),
                           [&](Value operand) { return std::ranges::count(open, operand) == 0; });
    }
    return std::nullopt;
  }

 private:
  Expr lane() const { return axes_of(lanes_)[0]; }

  /// From lane to lane, other than through `apart_from`.
  bool varies(Value value, Value apart_from) {
    if (value == apart_from) return false;
    if (const auto known = varying_.find({value, apart_from}); known != varying_.end()) return known->second;
    const auto follows = [&](const Expr& e) { return depends_on(e, lane()); };
    const bool result = std::ranges::any_of(value->map.index, follows) || std::ranges::any_of(value->map.conditions, follows) ||
                        std::ranges::any_of(value->operands, [&](Value v) { return varies(v, apart_from); });
    return varying_[{value, apart_from}] = result;
  }

  Value replaced(Value value, std::map<Value, Value>& copies) {
    if (const auto known = copies.find(value); known != copies.end()) return known->second;
    Node node = *value;
    for (Value& operand : node.operands) operand = replaced(operand, copies);
    return copies[value] = add(std::move(node));
  }

  std::vector<Value> table_of(Value weight, Value code) {
    std::vector<Value> table;
    for (int64_t first = 0; first < kCodes; first += lanes_[0].constant_term()) {
      const Value counted = builder_.cast(builder_.index(lanes_, lane() + first), int32);
      std::map<Value, Value> copies = {{code, builder_.cast(counted, code->dtype)}};
      table.push_back(replaced(weight, copies));
    }
    return table;
  }

  Value add(Node node) {
    const auto fails = [](const Expr& condition) { return proves_nonnegative(-condition - 1); };
    if (std::ranges::any_of(node.map.conditions, fails)) return builder_.constant(node.dtype, lanes_, 0);
    if (node.op == Op::Index) return builder_.index(lanes_, node.map.index[0]);
    if (node.op == Op::Mask) return builder_.mask(node.map);
    const Value simpler = node.op == Op::Elementwise ? simplified(node) : nullptr;
    return simpler != nullptr ? simpler : builder_.add(std::move(node));
  }

  Value simplified(const Node& node) {
    const std::vector<Value>& operands = node.operands;
    if (info(node.primitive).exact && std::ranges::all_of(operands, is_constant)) {
      const auto bits = [&](size_t k) { return k < operands.size() ? operands[k]->bits : 0; };
      return builder_.constant(node.dtype, lanes_, evaluate_element(node, bits(0), bits(1), bits(2)));
    }
    if (node.is(Primitive::Select) && is_constant(operands[0])) return operands[operands[0]->bits != 0 ? 1 : 2];
    if (node.is(Primitive::ShiftRight) && is_constant(operands[1]) && operands[1]->bits == 0) return operands[0];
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

  Value low_bits_of_index(const Node& masking) {
    Value index = masking.operands[0];
    if (index->is(Primitive::Cast) && !index->saturate && itemsize(index->dtype) >= 4) index = index->operands[0];
    const Bits count = masking.operands[1]->bits + 1;
    if (index->op != Op::Index || !std::has_single_bit(count) || count > kCodes) return nullptr;
    const std::optional<int64_t> rest = mod(index->map.index[0], static_cast<int64_t>(count)).constant();
    return rest ? builder_.constant(masking.dtype, lanes_, *rest) : nullptr;
  }

  Builder& builder_;
  Shape lanes_;
  std::map<std::pair<Value, Value>, bool> varying_;
};

}  // namespace

DecodedRound add_round(Builder& builder, const Decoding& decoding, const VectorPlace& start,
                       const passes::Machine& machine) {
  const int64_t lanes = machine.lanes;
  Folder folder(builder, {lanes});
  // A table must serve more weights than it has, and the portable vectors have no look-up.
  const bool may_look_up = decoding.group >= 2 * kCodes && 2 * lanes >= kCodes;
  DecodedRound round{{}, machine.features.contains(kBFloatProducts)};
  Block unrounded;
  for (int64_t v = 0; v < decoding.round / lanes; ++v) {
    const int64_t phase = v % decoding.phases;
    const Expr depth = start.depth + (v - phase) * lanes + axis(0, lanes) * decoding.phases + phase;
    const Value weight = folder.at(decoding.nodes, {start.column, depth});
    const Value wide = folder.widened(weight);
    const auto look_up = may_look_up ? folder.as_look_up(wide) : std::nullopt;
    round.results.push_back(look_up.value_or(DecodedRound::Result{wide}));
    round.rounds_to_bfloat &= !look_up && weight->is(Primitive::Cast) && weight->dtype == bfloat16 &&
                              weight->operands[0]->dtype == float32;
    if (round.rounds_to_bfloat) unrounded.push_back(weight->operands[0]);
  }
  for (size_t v = 0; round.rounds_to_bfloat && v < unrounded.size(); ++v) round.results[v].value = unrounded[v];
  return round;
}

Value add_vector(Builder& builder, const Decoding& decoding, const VectorPlace& place, const Shape& lanes) {
  Folder folder(builder, lanes);
  return folder.widened(folder.at(decoding.nodes, place));
}

}  // namespace tegula::cpu
