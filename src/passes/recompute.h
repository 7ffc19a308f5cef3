// Takes back one of materialize's choices, where the value has ended up as a kernel of its own:
//
//   group: b2[a0, a1] = exp b0[a0, a1]
//   group: b3[a0] = reduce add b2[a0, a1]       ->    group: b3[a0] = reduce add (exp b0[a0, a1])
//   group: b1[a0, a1] = b2[a0, a1] / b3[a0]           group: b1[a0, a1] = (exp b0[a0, a1]) / b3[a0]
#pragma once

#include "passes/grouper.h"

namespace tegula::passes {

/// Drops each group that only stores a value which its readers are faster computing again. Their
/// new statements are built in `scratch`. `readers` is as for Surveyor.
void recompute_lone_values(ir::Builder& scratch, CostModel& model, Surveyor& surveyor,
                           const std::map<int, int>& readers, std::vector<Group>& groups);

}  // namespace tegula::passes
