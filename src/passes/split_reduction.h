// Ways to take one reduction in steps. Each gives statements that, run in order, have its bits. The
// first three share it among threads, and follow its tree.
#pragma once

#include "ir/sizes.h"
#include "passes/statement.h"

namespace tegula::passes {

/// First one result for each chunk, then their total.
std::vector<Statement> split_by_chunks(ir::Builder& builder, const Statement& reduction,
                                       ir::ReductionTree tree, const ir::Sizes& sizes);

/// For a tree that folds neighbours, so that each aligned run of `width` lanes is a branch of it.
/// First one result for each branch of each chunk; then the total of each chunk, and of those.
std::vector<Statement> split_by_branches(ir::Builder& builder, const Statement& reduction,
                                         ir::ReductionTree tree, int64_t width,
                                         const ir::Sizes& sizes);

/// First an Accumulate, whose dim 0 is the reduced one, into one partial total for each chunk and
/// branch; then the total of each chunk, and the total of those. The first statement can run among
/// others that work row by row, as a norm's weight gradient does beside its input gradient.
std::vector<Statement> split_by_lanes(ir::Builder& builder, const Statement& reduction,
                                      ir::ReductionTree tree, int64_t width,
                                      const ir::Sizes& sizes);

/// For a reduction of integers over several dims, whose order is free: those dims as they lie in
/// memory, or the inner ones first, or the outermost. Nothing for any other statement.
std::vector<std::vector<Statement>> splits_by_dims(ir::Builder& builder, const Statement& reduction,
                                                   const ir::Sizes& sizes);

}  // namespace tegula::passes
