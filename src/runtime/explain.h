#pragma once

#include "runtime/steps.h"

namespace tegula {

/// Fills in the script's `summaries` and `explanation`. It has the program's kernels, in order.
void explain(const ir::Program& program, Script& script);

/// As "matmul of bfloat16 plus a bias into bfloat16".
std::string describe(const ir::LibraryCall& call);

}  // namespace tegula
