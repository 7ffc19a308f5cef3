// Prints one Parallel as a C++ function over the prelude, which runs a range of its iterations.
// Each loop over the vector axis is an unmasked body and a masked tail of the same operations.
#pragma once

#include "codegen/backend.h"

namespace tegula::cpu {

codegen::KernelCode emit(const ir::Program& program, const ir::Node& parallel,
                         const passes::Target& target);

}  // namespace tegula::cpu
