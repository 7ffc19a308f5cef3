#include "calculator/recurrence.h"

#include "ir/recurrence_nodes.h"
#include "support/fail.h"

namespace tegula::calculator {

using ir::Bits;

std::vector<Bits> recur(const ir::Node& node, const std::vector<const Elements*>& operands) {
  const ir::Recurrence& recurrence = node.recurrence;
  const std::vector<DType> dtypes = ir::dtypes_in(node);
  const auto length = static_cast<size_t>(operands[0]->shape.back());
  const size_t count = operands[0]->bits.size();
  const bool is_scan = node.op == ir::Op::Scan;
  ensure(is_scan || length > 0, "a recurrence has no element to start from");

  std::vector<Bits> out(is_scan ? count : count / length);
  std::vector<Bits> totals(recurrence.results.size());
  std::vector<Bits> values;
  for (size_t turn = 0; turn < count; ++turn) {
    const size_t row = turn / length, taken = turn % length;
    const size_t position = row * length + (recurrence.is_reversed ? length - 1 - taken : taken);
    values = totals;
    for (const Elements* operand : operands) values.push_back(operand->bits[position]);
    for (const ir::Recurrence::Step& step : recurrence.steps) {
      const auto operand = [&](size_t k) {
        return k < step.operands.size() ? values[step.operands[k]] : 0;
      };
      values.push_back(
          ir::evaluate_element(step, dtypes[step.operands[0]], operand(0), operand(1), operand(2)));
    }
    for (size_t k = 0; k < totals.size(); ++k)
      totals[k] = taken == 0 ? operands[k]->bits[position] : values[recurrence.results[k]];
    out[is_scan ? position : row] = totals[node.total];
  }
  return out;
}

}  // namespace tegula::calculator
