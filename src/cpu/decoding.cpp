#include "cpu/decoding.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "cpu/vector_loop.h"
#include "passes/direction.h"

namespace tegula::cpu {

using namespace ir;

namespace {

// These bound the code of a round, and so the time of a first call.
constexpr int64_t kMostPhases = 8, kMostVectors = 16;
constexpr int kMostInstructions = 80;
/// A longer group would only leave more of the depth to the tail.
constexpr int64_t kLongestGroup = 256;

void collect(Value value, Block& nodes) {
  if (std::ranges::count(nodes, value) > 0) return;
  for (const Value operand : value->operands) collect(operand, nodes);
  nodes.push_back(value);
}

/// `verify` takes the others out of the kernel, to look at them.
bool has_fixed_bits(const Node& node) {
  const bool shows_nans = (node.is(Primitive::Bitcast) || node.is(Primitive::Copysign)) &&
                          node.operands.back()->op == Op::Load &&
                          is_float(node.operands.back()->dtype) &&
                          !is_storage_only(node.operands.back()->dtype);
  return info(node.primitive).exact && !shows_nans;
}

/// Whether all that follows from `codes` is exact, and short.
bool is_plain_arithmetic(const Block& nodes, Value codes) {
  std::set<Value> following = {codes};
  int instructions = 0;
  for (const Node* node : nodes) {
    if (!node->indices().empty()) return false;
    if (std::ranges::none_of(node->operands, [&](Value v) { return following.contains(v); }))
      continue;
    if (!has_fixed_bits(*node)) return false;
    following.insert(node);
    instructions += info(node->primitive).cost;
  }
  return instructions <= kMostInstructions;
}

/// How many points in a row read one element, if the next ones read its neighbour.
std::optional<int64_t> packing_of(const passes::Stride& stride, int lanes) {
  if (!stride.is_constant) return std::nullopt;
  if (stride.is_packed()) return static_cast<int64_t>(stride.run);
  return stride.is_contiguous() && stride.run >= lanes ? std::optional<int64_t>(1) : std::nullopt;
}

std::optional<Decoding::Across> lying_across(const Program& program, const Node& codes,
                                             const passes::Stride& along_depth,
                                             int64_t column_packing) {
  if (!codes.map.conditions.empty() || (is_float(codes.dtype) && itemsize(codes.dtype) > 1))
    return std::nullopt;
  const int64_t depth_packing =
      along_depth.step == 0 && along_depth.divides() ? static_cast<int64_t>(along_depth.run) : 1;
  const Expr offset = passes::offset_of(program, {codes.buffer, codes.map});
  const std::vector<Expr> axes = axes_of(codes.shape);
  const Expr start = substitute_axes(offset, std::vector<Expr>{0, 0});
  const Expr step = substitute_axes(offset, std::vector<Expr>{depth_packing, 0}) - start;
  if (offset !=
      start + floor_div(axes[0], depth_packing) * step + floor_div(axes[1], column_packing))
    return std::nullopt;
  return Decoding::Across{depth_packing, column_packing, start, step};
}

void add_divisors(const Expr& e, const Expr& depth, std::set<int64_t>& divisors) {
  for (const Expr& quotient : quotients_along(e, depth)) {
    if (const std::optional<int64_t> divisor = quotient.atom()->operands[1].constant())
      divisors.insert(*divisor);
  }
}

/// Sets the phases, the round and the group, so that as few indices as can be differ by lane.
void cut_depth(Decoding& decoding, int64_t packing, int lanes) {
  const Expr depth = axes_of(decoding.codes->shape)[0];
  std::set<int64_t> divisors, of_conditions;
  for (const Node* node : decoding.nodes) {
    for (const Expr& e : node->map.index) add_divisors(e, depth, divisors);
    for (const Expr& e : node->map.conditions) add_divisors(e, depth, of_conditions);
  }
  decoding.phases = std::min(int64_t{1} << std::countr_zero<uint64_t>(packing), kMostPhases);
  for (const int64_t divisor : divisors) {
    while (divisor > packing && divisor % lanes == 0 && divisor % (decoding.phases * lanes) != 0)
      decoding.phases /= 2;
  }
  decoding.round = std::max<int64_t>(decoding.phases, 2) * lanes;
  for (const int64_t divisor : of_conditions) {
    if (divisor <= kLongestGroup && std::has_single_bit<uint64_t>(divisor) &&
        divisor <= kMostVectors * lanes)
      decoding.round = std::max(decoding.round, divisor);
  }
  const auto group = std::ranges::find_if(
      divisors, [&](int64_t divisor) { return divisor % decoding.round == 0; });
  decoding.group = group != divisors.end() ? std::gcd(*group, kLongestGroup) : decoding.round;
}

}  // namespace

std::optional<Decoding> decoding_of(const Program& program, Value b, int lanes) {
  if (b->op != Op::Elementwise || !is_float(b->dtype) || b->dtype == float64) return std::nullopt;
  Decoding decoding{};
  collect(b, decoding.nodes);
  Block loads = decoding.nodes;
  std::erase_if(loads, [](const Node* node) { return node->op != Op::Load; });
  std::vector<passes::Access> reads;
  for (const Node* load : loads) reads.push_back({load->buffer, load->map});
  const std::optional<size_t> heaviest = passes::heaviest_of(program, reads, Sizes());
  if (!heaviest) return std::nullopt;
  decoding.codes = loads[*heaviest];
  if (program.buffers[decoding.codes->buffer].kind != Buffer::Kind::Argument ||
      !is_plain_arithmetic(decoding.nodes, decoding.codes))
    return std::nullopt;

  const std::vector<passes::Stride> strides =
      passes::strides_of(program, reads[*heaviest], Sizes());
  std::optional<int64_t> packing = packing_of(strides[0], lanes);
  if (const std::optional<int64_t> across = packing_of(strides[1], lanes); across && !packing) {
    decoding.across = lying_across(program, *decoding.codes, strides[0], *across);
    if (decoding.across) packing = decoding.across->depth_packing;
  }
  if (!packing) return std::nullopt;
  cut_depth(decoding, *packing, lanes);
  return decoding;
}

}  // namespace tegula::cpu
