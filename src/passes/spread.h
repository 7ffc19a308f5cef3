// Copies a statement's small operands so that they lie as its large ones do. One that is strided
// becomes contiguous. A result is also repeated along a short contiguous dim, so that the statement
// can take that dim and the next as one, as a group norm does with channels-last data:
//
//   y[g, c, p] = x[g, c, p] - mean[g]     ->     t[g, c] = mean[g]
//                                                y[g, c, p] = x[g, c, p] - t[g, c]
//
// Where several short dims lie innermost, all the small operands may be repeated along them.
#pragma once

#include "passes/cost_model.h"

namespace tegula::passes {

/// `statement`, or if the cost model finds that faster, the copies and its new form. Those are
/// built in `scratch`.
std::vector<Statement> spread_operands(ir::Builder& scratch, CostModel& model, Surveyor& surveyor,
                                       const Statement& statement);

}  // namespace tegula::passes
