// Lets the order of a scatter's writes settle its duplicates, where the target prefers that.
//
//   b1[i0] = %0 at select(is_last, %1, -1)      ->      b1[i0] = %0 at %1 in order
//
// What worked out `is_last` is then dead, and an accumulating scatter needs no atomics.
// Guarantees: outside the user's kernels, a write whose elements may share a place is
// Rivals::InOrder. No write anywhere is Rivals::Masked.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program order_scatters(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
