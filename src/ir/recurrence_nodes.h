// Between a Recurrence and the Elementwise nodes that its steps stand for.
#pragma once

#include "ir/builder.h"

namespace tegula::ir {

/// The new totals, from `values`: the old ones and then the newcomers, all of one shape. What
/// depends on a null is null. `add` adds each step.
std::vector<Value> take_steps(const Recurrence& recurrence, std::vector<Value> values,
                              const std::function<Value(Node)>& add);
std::vector<Value> take_steps(const Recurrence& recurrence, std::vector<Value> values,
                              Builder& builder);

/// `wanted`, and the totals that those depend on.
std::vector<bool> needed_totals(const Node& node, std::vector<bool> wanted);

/// The dtype of each value of the node's recurrence, by its number.
std::vector<DType> dtypes_in(const Node& node);

}  // namespace tegula::ir
