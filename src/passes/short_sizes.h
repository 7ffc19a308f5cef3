// Restates statements for the short run-time sizes of the call that was traced, such as the three
// colours of an image. As constants, those let loops unroll, divisions fold and short dims be
// joined into whole vectors.
//
//   y[a0, a1] = x[s1 * a0 + a1] + bias[a1]   over [s0, s1]
// becomes, for calls with s1 = 3,
//   y[a0, a1] = x[3 * a0 + a1] + bias[a1]    over [s0, 3]
#pragma once

#include "ir/fixed_sizes.h"
#include "ir/sizes.h"
#include "passes/statement.h"

namespace tegula::passes {

/// Those in the domains of `statements` that are from 1 to `longest`. None if there is a product,
/// whose sums might then take another order.
ir::FixedSizes short_sizes(std::span<const Statement> statements, const ir::Sizes& sizes,
                           int64_t longest);

/// Empty if that would leave some statement no points, or a scan, sort or scatter no dim to run
/// along.
std::vector<Statement> with_fixed_sizes(ir::Builder& scratch, std::span<const Statement> statements,
                                        const ir::FixedSizes& fixed);

std::set<int> buffers_of(std::span<const Statement> statements);

}  // namespace tegula::passes
