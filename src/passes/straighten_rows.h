// Copies data that a reduction would read in no order of memory. That is so where it reduces
// several dims as one, and an outer one of those is the contiguous one, as in a group norm of
// channels-last data. The copy is a plain transpose, and every reduction of the same rows shares
// it:
//
//                                                     t[g, c, p] = x[p, 10 * g + c]
//   m[g] = reduce add x[i % 64, 10 * g + i / 64]  ->  m[g] = reduce add t[g, i / 64, i % 64]
#pragma once

#include "passes/cost_model.h"

namespace tegula::passes {

/// Runs of statements that do what `statements` do, and that must not be fused with each other. New
/// statements are built in `scratch`.
std::vector<std::vector<Statement>> straighten_rows(ir::Builder& scratch,
                                                    std::span<const Statement> statements,
                                                    const ir::Sizes& sizes, const CostModel& model);

}  // namespace tegula::passes
