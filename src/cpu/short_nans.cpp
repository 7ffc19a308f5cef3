#include "cpu/short_nans.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace tegula::cpu {

using namespace ir;

namespace {

bool computes_short_nans(const Node& node, const std::set<Value>& known) {
  using enum Primitive;
  if (node.op == Op::Constant) return !std::isnan(decode(node.bits, float32));
  if (narrows_a_scalar(node)) return true;
  if (node.is(Cast))
    return node.operands[0]->dtype == bfloat16 || !is_float(node.operands[0]->dtype);
  constexpr std::array kPlain = {Add, Sub,     Mul,     Divide, Sqrt, Neg,
                                 Abs, Maximum, Minimum, Select, Exp,  Erf};
  return (node.op == Op::Elementwise || node.op == Op::Reduce) &&
         std::ranges::count(kPlain, node.primitive) > 0 &&
         std::ranges::all_of(node.operands, [&](Value operand) {
           return operand->dtype == bool_ || known.contains(operand);
         });
}

}  // namespace

bool narrows_a_scalar(const Node& node) {
  return node.is(Primitive::Cast) && node.dtype == float32 &&
         node.operands[0]->is(Primitive::Bitcast) && node.operands[0]->dtype == float64 &&
         node.operands[0]->operands[0]->op == Op::Index;
}

std::set<Value> values_with_short_nans(const Program& program, const Node& parallel) {
  // By buffer: the writes that are still to come, or that may have left a long NaN.
  std::map<int, int> doubts;
  for_each_node(parallel.body, [&](const Node& node) {
    if (node.writes()) ++doubts[node.buffer];
  });
  std::set<Value> known;
  for_each_node(parallel.body, [&](const Node& node) {
    if (node.op == Op::Store && known.contains(node.operands[0])) --doubts[node.buffer];
    if (!node.is_value() || node.dtype != float32) return;
    if (node.op == Op::Load
            ? program.buffers[node.buffer].kind == Buffer::Kind::Local && doubts[node.buffer] == 0
            : computes_short_nans(node, known))
      known.insert(&node);
  });
  return known;
}

}  // namespace tegula::cpu
