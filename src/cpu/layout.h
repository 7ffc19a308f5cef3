// Turns the tile values of each parallel iteration into loops over SIMD lanes and local memory.
//
// Needs: the output of tile.
// Guarantees: a Parallel holds only Sweeps, and Loops and Whens around them. A Sweep is a list of
// statements over one domain, with no Reindex, that may run together point by point. Its vector
// axis is the last dim or, in a sweep that reduces, may be the one before. A value that a later
// sweep needs is kept in a Local buffer while the rows fit in cache, and recomputed when they do
// not; where that depends on a run-time size, both schedules are there, each under a When.
#pragma once

#include "ir/program.h"

namespace tegula::cpu {

ir::Program layout(const ir::Program& program, int lanes);

/// Roughly the instructions that a Sweep takes for each vector; at least 1.
int vector_cost(const ir::Node& sweep);

/// The bytes of a Local buffer, rounded up to whole cache lines.
ir::Expr local_bytes(const ir::Buffer& buffer);

}  // namespace tegula::cpu
