// Gathers statements into groups, each of which becomes one kernel.
//
// Needs: a program without regions.
// Guarantees: the body holds only Groups, and Binds (each with its Load) and Requires. A Group's
// body is a list of statements that share their rows (see rows.h). A reduction across the rows of
// a group is an Accumulate of partial totals, which a later group finishes; a long reduction with
// too few rows is cut into chunks. Both keep the target's reduction tree, so no bit changes.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program fuse(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
