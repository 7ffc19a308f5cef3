// Gathers the operands of a computed tensor in its place, so that only what is picked is computed.
//
//   b2[a0, a1] = sub b0[a0, a1], %top[a0]
//   %0 = b2[a0, i] with i = %ids[a0]          ->     %0 = sub b0[a0, i], %top[a0]
//
// A broadcast statistic that differs among what is picked, as a row's mean does among rows, is
// stored and gathered too, and so is the result of a product.
//
// Needs: the result of simplify. Guarantees: the same. A gather is changed only if gathers alone
// read its temporary, and the cost model finds that faster.
#pragma once

#include "passes/target.h"

namespace tegula::passes {

ir::Program forward_gathers(const ir::Program& program, const Target& target);

}  // namespace tegula::passes
