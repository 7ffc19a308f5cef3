// Rewrites each recurrence of a kernel as the loop that a user could have written. What it is
// computed from moves into that loop, and so does what uses it step by step.
//
//                                                b3[a0] = exp b0[0, a0]
//   %0: [64, n] = exp b0[a1, a0]                 b1[0] = reduce add b3[a0]
//   %1: [64, n] = scan %0 by steps       ->      loop i in [n - 1]:
//   b1[a0] = reduce add %1[a1, a0]                 b3[a0] = steps of b3[a0], exp b0[i + 1, a0]
//                                                  b1[i + 1] = reduce add b3[a0]
//
// Where data are contiguous along the recurrence, the loop takes them a stretch at a time, through
// local buffers in which the rows lie side by side.
//
// Needs: the output of tile.
// Guarantees: no node has a recurrence, so no target needs to know of them.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program expand_recurrences(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
