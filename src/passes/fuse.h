// Gathers statements into groups, each of which becomes one kernel.
//
// Guarantees: outside the user's kernels there are only Groups, Binds (each with its Load),
// Requires, and Loops and Whens around those. A Matmul comes first in its Group, and only
// elementwise statements of its shape follow. A Group's
// body is a list of statements that share their rows (see rows.h). A reduction across the rows of
// a group is an Accumulate of partial totals, which a later group finishes; a long reduction with
// too few rows is cut into chunks. Both keep the target's reduction tree, so no bit changes.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program fuse(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
