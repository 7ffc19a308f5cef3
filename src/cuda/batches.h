// Gives small independent kernels one launch, as the updates of an optimiser's many tensors need.
//
//   parallel i in [3]: b0[...] = ...            batch:
//   parallel j in [1]: b1[...] = ...     ->       parallel i in [3]: b0[...] = ...
//   parallel k in [3]: b2[...] = b0[...]          parallel j in [1]: b1[...] = ...
//                                               parallel k in [3]: b2[...] = b0[...]
//
// Needs: kernels that are laid out.
#pragma once

#include "ir/program.h"

namespace tegula::cuda {

ir::Program batch_kernels(const ir::Program& program, int architecture);

}  // namespace tegula::cuda
