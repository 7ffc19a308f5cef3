// Joins a sweep's short inner dims to the one outside them, so that its vectors are full.
//
//   sweep [n, 3]:  y[3 * a0 + a1] = x[3 * a0 + a1] + bias[a1]
// becomes
//   sweep [3 * n]: y[a0] = x[a0] + bias[a0 - 3 * (a0 / 3)]
//
// Needs: the result of make_sweeps. Guarantees: the same, with a sweep changed only if it is a map
// whose stores become contiguous and whose loads follow fixed patterns (see lane_patterns.h), but
// for those that went lane by lane before. Writes to one place keep their order.
#pragma once

#include "ir/builder.h"
#include "passes/target.h"

namespace tegula::cpu {

ir::Block join_short_dims(ir::Builder& builder, const ir::Block& sweeps, const ir::Sizes& sizes,
                          const passes::Target& target);

}  // namespace tegula::cpu
