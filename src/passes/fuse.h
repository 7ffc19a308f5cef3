// Gathers statements into groups, each of which becomes one kernel.
//
//   %0: [n, 70] = exp b0[a0, a1]            group with row axes (0) (0) (0):
//   %1: [n] = reduce add %0                   b2[a0, a1] = exp b0[a0, a1]
//   b1[a0, a1] = divide %0, %1[a0]     ->     b3[a0] = reduce add b2[a0, a1]
//                                             b1[a0, a1] = divide b2[a0, a1], b3[a0]
//
// `materialize` says what is stored, grouper.h what shares a kernel, and size_classes.h which sizes
// get groups of their own.
//
// Guarantees: outside the user's kernels there are only Groups, Binds (each with its Load),
// Requires, and Loops and Whens around those. A Matmul comes first in its Group, and only
// elementwise statements of its shape follow. A Group's body is a list of statements that share
// their rows (see rows.h). A reduction may be cut into chunks, or be an Accumulate of partial
// totals, which a later group finishes. Both keep the target's reduction tree, so no bit changes.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program fuse(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
