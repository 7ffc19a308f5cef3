#include "cpu/decoded_round.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/statement.h"

namespace tegula::cpu {

using namespace ir;

namespace {

using Kind = DecodedRound::Result::Kind;

constexpr int64_t kCodes = 16, kPairLanes = 16, kPairs = 2 * kPairLanes;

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
  if (value->is(Primitive::BitAnd))
    most = std::min(of(0).value_or(UINT64_MAX), of(1).value_or(UINT64_MAX));
  if (value->is(Primitive::ShiftRight) && is_constant(value->operands[1])) {
    if (const std::optional<Bits> shifted = of(0))
      most = *shifted >> value->operands[1]->bits % bit_width(value->dtype);
  }
  const auto highest = static_cast<Bits>(highest_value(value->dtype));
  if (most && *most <= highest) return most;
  return is_unsigned(value->dtype) && !is_storage_only(value->dtype) ? std::optional(highest)
                                                                     : std::nullopt;
}

/// The least work that has the low four bits of `code`.
Value with_any_high_bits(Value code) {
  const bool keeps_them =
      keeps_low_bits(*code) || (code->is(Primitive::BitAnd) && is_constant(code->operands[1]) &&
                                code->operands[1]->bits % kCodes == kCodes - 1);
  return keeps_them && itemsize(code->operands[0]->dtype) <= 4
             ? with_any_high_bits(code->operands[0])
             : code;
}

/// The values behind `weight` that are below 16, the nearest first.
Block codes_behind(Value weight) {
  Block found = {weight};
  for (size_t k = 0; k < found.size(); ++k) {
    for (const Value operand : found[k]->operands) {
      if (std::ranges::count(found, operand) == 0) found.push_back(operand);
    }
  }
  std::erase_if(found, [](Value code) {
    return is_constant(code) || is_storage_only(code->dtype) || itemsize(code->dtype) > 4 ||
           most_of(code).value_or(kCodes) >= kCodes;
  });
  return found;
}

/// What is rounded to give the bf16 `weight`, if anything is.
Value unrounded(Value weight) {
  return weight->is(Primitive::Cast) && weight->operands[0]->dtype == float32 ? weight->operands[0]
                                                                              : nullptr;
}

/// A code that is four bits of memory as they lie there.
struct Nibble {
  Value load;
  /// From the start of its buffer.
  Expr number;
};

std::optional<Nibble> nibble_of(const Program& program, Value code) {
  Value source = with_any_high_bits(code);
  int64_t shift = 0;
  if (source->is(Primitive::ShiftRight) && is_constant(source->operands[1])) {
    shift = static_cast<int64_t>(source->operands[1]->bits);
    source = source->operands[0];
    while (keeps_low_bits(*source) && shift >= 0 && shift + 4 <= bit_width(source->dtype))
      source = source->operands[0];
  }
  if (source->op != Op::Load || !source->map.conditions.empty() || shift < 0 || shift % 4 != 0 ||
      shift + 4 > bit_width(source->dtype))
    return std::nullopt;
  return Nibble{source, passes::offset_of(program, {source->buffer, source->map}) * 2 *
                                itemsize(source->dtype) +
                            shift / 4};
}

/// Adds a result if 32 weights from `start` on have one table, and their codes fill 16 bytes.
bool add_pairs_from_table(Builder& builder, const Decoding& decoding, const VectorPlace& start,
                          DecodedRound& round) {
  LaneFolder folder(builder, {kPairLanes});
  std::vector<Nibble> nibbles;
  Value table = nullptr;
  for (int64_t k = 0; k < kPairs; ++k) {
    const Value weight = folder.at(decoding.nodes, {start.column, start.depth + k});
    const Block codes = codes_behind(weight);
    const auto code = std::ranges::find_if(codes, [&](Value each) {
      const std::optional<Nibble> nibble = nibble_of(builder.program(), each);
      return nibble && nibble->load->buffer == decoding.codes->buffer;
    });
    if (code == codes.end()) return false;
    nibbles.push_back(nibble_of(builder.program(), *code).value());
    const Value own = folder.counting(
        unrounded(weight) != nullptr ? unrounded(weight) : folder.widened(weight), *code, 0);
    if (std::exchange(table, own) != own && k > 0) return false;
  }
  const Nibble& first = nibbles[0];
  if (mod(first.number, int64_t{2} * itemsize(first.load->dtype)) != 0) return false;
  std::vector<int64_t> order;
  for (int64_t i = 0; i < kPairs; ++i)
    order.push_back(std::ranges::find(nibbles, first.number + i % 8 * 4 + i / 8, &Nibble::number) -
                    nibbles.begin());
  if (std::ranges::count(order, kPairs) > 0 || (!round.order.empty() && round.order != order))
    return false;
  round.order = std::move(order);
  round.results.push_back({Kind::LookUpPairs, {table}, first.load});
  return true;
}

}  // namespace

DecodedRound add_round(Builder& builder, const Decoding& decoding, const VectorPlace& start,
                       int lanes) {
  LaneFolder folder(builder, {lanes});
  // A table must serve more weights than it has, and the portable vectors have no look-up.
  const bool may_look_up = decoding.group >= 2 * kCodes && int64_t{2} * lanes >= kCodes;
  DecodedRound round;
  for (int64_t v = 0; v < decoding.round / lanes; ++v) {
    const int64_t phase = v % decoding.phases;
    const Expr depth = start.depth + (v - phase) * lanes + axis(0, lanes) * decoding.phases + phase;
    const Value weight = folder.widened(folder.at(decoding.nodes, {start.column, depth}));
    const Block codes = may_look_up ? codes_behind(weight) : Block();
    const auto code = std::ranges::find_if(
        codes, [&](Value each) { return folder.varies(each) && !folder.varies(weight, each); });
    if (code == codes.end()) {
      round.results.push_back({Kind::Value, {weight}});
      continue;
    }
    std::vector<Value> operands = {with_any_high_bits(*code)};
    for (int64_t first = 0; first < kCodes; first += lanes)
      operands.push_back(folder.counting(weight, *code, first));
    round.results.push_back({Kind::LookUp, std::move(operands)});
  }
  return round;
}

std::optional<DecodedRound> add_paired_round(Builder& builder, const Decoding& decoding,
                                             const VectorPlace& start) {
  DecodedRound round;
  if (add_pairs_from_table(builder, decoding, start, round) &&
      add_pairs_from_table(builder, decoding, {start.column, start.depth + kPairs}, round))
    return round;
  if (decoding.phases > 1 || decoding.round > kPairedRound) return std::nullopt;
  // Where the lanes pick from a table of f32, that is rounded already.
  const auto is_looked_up = [](const DecodedRound::Result& result) {
    return result.kind == Kind::LookUp;
  };
  if (std::ranges::any_of(add_round(builder, decoding, start, kPairLanes).results, is_looked_up))
    return std::nullopt;
  LaneFolder folder(builder, {kPairLanes});
  round = {{}, std::vector<int64_t>(kPairs)};
  std::iota(round.order.begin(), round.order.end(), 0);
  for (int64_t k = 0; k < kPairedRound; k += kPairLanes) {
    const Value weight =
        folder.at(decoding.nodes, {start.column, start.depth + k + axis(0, kPairLanes)});
    if (k % kPairs == 0) round.results.push_back({Kind::Rounded, {}});
    round.results.back().operands.push_back(unrounded(weight) != nullptr ? unrounded(weight)
                                                                         : folder.widened(weight));
  }
  return round;
}

}  // namespace tegula::cpu
