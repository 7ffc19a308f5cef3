#pragma once

#include "calculator/calculator.h"

namespace tegula::calculator {

/// The elements of a Reduce or a Scan that has a recurrence.
std::vector<ir::Bits> recur(const ir::Node& node, const std::vector<const Elements*>& operands);

}  // namespace tegula::calculator
