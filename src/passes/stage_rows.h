// The step of layout that puts each Scan and Sort on rows of local memory.
//
// Needs: a block that `materialize` gave.
// Guarantees: each is 2-D, and goes from a Load of a row-major Local buffer to a Store. A Scan is
// in place. The keys of a Sort are the first of three planes, all of which it may overwrite.
#pragma once

#include "ir/builder.h"

namespace tegula::passes {

/// Adds the rewritten `block` to `builder`.
void stage_rows(ir::Builder& builder, const ir::Block& block);

}  // namespace tegula::passes
