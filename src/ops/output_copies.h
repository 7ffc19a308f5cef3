// If an output copies all of a temporary that is finished, the temporary's writers can write the
// output instead. One that was given a dim order may take the dims in any order:
//
//   b1: temporary [s0, 8]                         b2: output [8, s0], in the order [1, 0]
//   parallel i in [s0]: b1[i, a0] = ...    ->     parallel i in [s0]: b2[a0, i] = ...
//   b2[a0, a1] = b1[a1, a0]
#pragma once

#include "ir/program.h"

namespace tegula::ops {

ir::Program drop_output_copies(ir::Program program);

}  // namespace tegula::ops
