#include "ir/recurrence_nodes.h"

#include <algorithm>

namespace tegula::ir {

std::vector<Value> take_steps(const Recurrence& recurrence, std::vector<Value> values,
                              const std::function<Value(Node)>& add) {
  for (const Recurrence::Step& step : recurrence.steps) {
    Node node{.op = Op::Elementwise,
              .dtype = step.dtype,
              .primitive = step.primitive,
              .rounding = step.rounding,
              .saturate = step.saturate};
    for (const int number : step.operands) node.operands.push_back(values[number]);
    const bool is_known = std::ranges::count(node.operands, nullptr) == 0;
    if (is_known) node.shape = node.operands[0]->shape;
    values.push_back(is_known ? add(std::move(node)) : nullptr);
  }
  std::vector<Value> totals;
  for (const int number : recurrence.results) totals.push_back(values[number]);
  return totals;
}

std::vector<Value> take_steps(const Recurrence& recurrence, std::vector<Value> values,
                              Builder& builder) {
  return take_steps(recurrence, std::move(values),
                    [&](Node node) { return builder.add(std::move(node)); });
}

std::vector<bool> needed_totals(const Node& node, std::vector<bool> wanted) {
  const Recurrence& recurrence = node.recurrence;
  const size_t first_step = wanted.size() + node.operands.size();
  std::vector<bool> is_needed(first_step + recurrence.steps.size());
  std::vector<int> open;
  for (size_t k = 0; k < wanted.size(); ++k) {
    if (wanted[k]) open.push_back(static_cast<int>(k));
  }
  while (!open.empty()) {
    const size_t number = open.back();
    open.pop_back();
    if (is_needed[number]) continue;
    is_needed[number] = true;
    if (number < wanted.size()) open.push_back(recurrence.results[number]);
    if (number >= first_step)
      std::ranges::copy(recurrence.steps[number - first_step].operands, std::back_inserter(open));
  }
  is_needed.resize(wanted.size());
  return is_needed;
}

std::vector<DType> dtypes_in(const Node& node) {
  std::vector<DType> dtypes;
  for (const Value operand : std::span(node.operands).first(node.recurrence.results.size()))
    dtypes.push_back(operand->dtype);
  for (const Value operand : node.operands) dtypes.push_back(operand->dtype);
  for (const Recurrence::Step& step : node.recurrence.steps) dtypes.push_back(step.dtype);
  return dtypes;
}

}  // namespace tegula::ir
