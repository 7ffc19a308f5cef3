// Turns the tile values of each parallel iteration into loops over SIMD lanes and local memory.
//
// Needs: the output of tile.
// Guarantees: a Parallel holds sweeps (see passes/sweeps.h). A value that a later sweep needs is
// kept while the rows fit in cache, and recomputed when they do not; where that depends on a
// run-time size, both schedules are there, each under a When.
#pragma once

#include "passes/target.h"

namespace tegula::cpu {

ir::Program layout(const ir::Program& program, const passes::Target& target);

}  // namespace tegula::cpu
