// The gradient of a broadcast.
#pragma once

#include "ir/program.h"

namespace tegula::transforms {

/// Sums `g` over the dims that `map` ignores, which then have one element. `first_id` is that of
/// the backward's first node.
ir::Value without_broadcasts(ir::Value g, ir::IndexMap& map, int first_id);

}  // namespace tegula::transforms
