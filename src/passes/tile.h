// Rewrites each Group as the tile program that a user could have written.
//
// Needs: the output of fuse.
// Guarantees: each Group is a Parallel over blocks of rows, whose body loads windows, computes on
// them as values and stores. What a group computes and uses itself no longer goes through memory.
// Accumulates are gone: they are loads and stores in a Loop over one lane's rows.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program tile(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
