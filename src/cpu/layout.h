// Turns the tile values of each parallel iteration into loops over SIMD lanes and local memory.
//
// Needs: the output of tile.
// Guarantees: a Parallel holds sweeps (see passes/sweeps.h). A value that a later sweep needs is
// kept while the rows fit in cache, and recomputed when they do not; where that depends on a
// run-time size, both schedules are there, each under a When.
#pragma once

#include "ir/program.h"

namespace tegula::cpu {

ir::Program layout(const ir::Program& program, int lanes);

/// Roughly the instructions that a Sweep takes for each vector; at least 1.
int vector_cost(const ir::Node& sweep);

/// A Sweep that only copies, and swaps its last two dims: the prelude's `copy_transposed`.
struct TransposedCopy {
  struct Side {
    int buffer;
    ir::Expr start;
    /// Along the one of those dims that is not contiguous.
    ir::Expr step;
  };
  Side in, out;
};
std::optional<TransposedCopy> transposed_copy(const ir::Program& program, const ir::Node& sweep);

}  // namespace tegula::cpu
