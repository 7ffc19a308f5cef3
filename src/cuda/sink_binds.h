// Keeps integers from tensor data on the GPU, so that a call need not wait to read them back.
//
// Needs: a program from tile.
// Guarantees: no Bind is left outside kernels, unless the host needs one of the integers: for the
// size of an output, a result, or a Loop or When of its own. Then the program is unchanged, since
// the call waits in any case. Otherwise a small kernel saves each integer and checks what is
// required of it, and later kernels bind it for themselves. Temporaries take their largest size,
// and a grid that depends on such an integer becomes a fixed one whose iterations share the work.
#pragma once

#include "ir/program.h"

namespace tegula::cuda {

ir::Program sink_binds(const ir::Program& program);

}  // namespace tegula::cuda
