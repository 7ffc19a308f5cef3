// Reduces the user's control flow to what kernels have: one level of parallel iterations.
//
// Guarantees: no Parallel is inside another. One that is all its parent does joins the parent's
// grid, and any other becomes Loops. There is no Forget and no promise, and an Atomic is left only
// where iterations can meet. Local buffers are row-major, as a product needs of its result.
#pragma once

#include "ir/program.h"

namespace tegula::passes {

ir::Program lower_regions(const ir::Program& program);

}  // namespace tegula::passes
