// Two ways to share one reduction among threads. Each gives statements that, run in order,
// compute the reduction's own tree.
#pragma once

#include "passes/statement.h"

namespace tegula::passes {

/// First one result for each chunk, then their total.
///
/// With `spares_single_chunk`, the first statement is empty in calls that have one chunk at most.
/// Another, which has the rows of the total and so shares its kernel, then reduces the source.
std::vector<Statement> split_by_chunks(ir::Builder& builder, const Statement& reduction,
                                       ir::ReductionTree tree, bool spares_single_chunk);

/// First an Accumulate, whose dim 0 is the reduced one, into one partial total for each chunk and
/// lane; then the total of each chunk, and the total of those. The first statement can run among
/// others that work row by row, as a norm's weight gradient does beside its input gradient.
///
/// With fewer than `least_rows` rows, the second statement reduces the source itself. The first is
/// then not needed, which its `condition` says.
std::vector<Statement> split_by_lanes(ir::Builder& builder, const Statement& reduction,
                                      ir::ReductionTree tree, int64_t least_rows);

}  // namespace tegula::passes
