#pragma once

#include "runtime/steps.h"

namespace tegula {

/// Fills in the script's `summaries` and `explanation`. It has the program's kernels, in order.
void explain(const ir::Program& program, Script& script);

}  // namespace tegula
