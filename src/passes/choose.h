// Gives each kernel a schedule: the best of the target's candidates, by the cost model.
//
//   group with row axes (0, 1):             group ... (blocks of 64x64 over dims (0, 1),
//     b1[a0, a1] = exp b0[a1, a0]      ->              lanes along dim 1, transposes):
//
// Needs: the output of fuse.
// Guarantees: the note of each Group and Parallel has a schedule. Nothing else changes.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program choose_schedules(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
