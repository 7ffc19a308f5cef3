// Rewrites each Group as the tile program that a user could have written, as its schedule says.
//
//   group (blocks of 64):                        parallel i in [(n + 63) / 64]:
//     b2[a0] = reduce add b0[a0, a1]               %0: [min(64, n - 64*i), 70] = b0[64*i + a0, a1]
//     b1[a0, a1] = divide b0[a0, a1], b2[a0]  ->   %1 = reduce add %0
//                                                  b1[64*i + a0, a1] = divide %0, %1[a0]
//
// Needs: the output of choose.
// Guarantees: each Group is a Parallel over blocks of rows, whose body loads windows, computes on
// them as values and stores. What a group computes and uses itself no longer goes through memory.
// Accumulates are gone: they are loads and stores in a Loop over each lane's rows.
#pragma once

#include "ir/program.h"

namespace tegula::passes {

ir::Program tile(const ir::Program& program, const ir::ReductionTree& tree);

}  // namespace tegula::passes
