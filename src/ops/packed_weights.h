// Weights that a product unpacks from codes, by the user's own lines.
#pragma once

#include "ops/common.h"

namespace tegula::ops {

/// `groups.reshape(K, -1)` only joins dims, but with run-time sizes it would take a division for
/// each weight, and with another number of groups its rows would run across theirs. Such sizes
/// belong to the model. So if `right` is unpacked from an argument, they become constants.
void specialize_packing(const TensorState& right);

}  // namespace tegula::ops
