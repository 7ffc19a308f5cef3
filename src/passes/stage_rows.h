// The step of layout that puts each Scan and Sort on matrices that a routine of the prelude takes.
//
// Needs: a block that `materialize` gave.
// Guarantees: each is 2-D, and goes from a Load to a Store. Those are of row-major Local buffers
// with one pitch, and a Scan is in place. A Sort may overwrite all of both; if it gives positions,
// its keys are the first of three planes.
//
// With `takes_any_matrix`, a Scan's series may instead lie side by side, as those of `cumsum(x, 0)`
// do, and its Load and its Store may be of any buffer that lies as the series do. A Sort's keys
// that lie side by side are computed so, and then transposed.
#pragma once

#include <set>

#include "ir/builder.h"
#include "passes/crossings.h"

namespace tegula::passes {

/// Adds the rewritten `block` to `builder`. `own` has the buffers that materialize made.
void stage_rows(ir::Builder& builder, const ir::Block& block, const std::set<int>& own,
                const Crossings& crossings, bool takes_any_matrix);

}  // namespace tegula::passes
