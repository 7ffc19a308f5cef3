// Runs several neighbouring rows of a stencil together, so that they share their loads.
//
//   sweep [8, n]:                      sweep [2, n]:
//     y[i, j] = x[i, j] + x[i + 1, j]    %k = x[4 i + k, j], for k from 0 to 4
//                                 ->     y[4 i + k, j] = %k + %(k + 1), for k from 0 to 3
//
// The rows take each step in turn, so a load's users come close together, and their chains of
// arithmetic overlap. What is left of the dim gets a sweep of its own.
#pragma once

#include "ir/builder.h"
#include "ir/sizes.h"

namespace tegula::cpu {

ir::Block share_loads(ir::Builder& builder, const ir::Block& sweeps, const ir::Sizes& sizes);

}  // namespace tegula::cpu
