// Chooses how to find the first few keys of each row, for a Sort that keeps no more.
//
// A few are as many reductions, each for the least key above the last. Those of a long row are the
// first of the first of each chunk, so that threads share the row and a chunk stays in the cache:
//
//   %0: uint64[151936] = ...           %1: uint64[8, 18992] = %0[18992 * a0 + a1]
//   %1: uint64[50] = sort %0     ->    %2: uint64[8, 50] = sort %1
//                                      %3: uint64[400] = %2[a0 / 50, a0 % 50]
//                                      %4: uint64[50] = sort %3
//
// Any other is left to the prelude.
//
// Guarantees: no Sort keeps a constant 0 or 1 of a longer row, so its last dim is one of its own.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program expand_selections(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
