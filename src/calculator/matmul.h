#pragma once

#include "calculator/calculator.h"

namespace tegula::calculator {

/// The elements of a Matmul node.
std::vector<ir::Bits> multiply(const ir::Node& node, const std::vector<const Elements*>& operands);

/// Whether `got` is a float that some order of summation could give for element `position`: within
/// (n + 4) * eps * sum |term| of the true sum, allowing for subnormals that are flushed to zero.
bool is_within_sum_bound(const ir::Node& node, const std::vector<const Elements*>& operands,
                         size_t position, ir::Bits got);

}  // namespace tegula::calculator
