#pragma once

#include "codegen/backend.h"

namespace tegula::cpu {

/// The back end for this machine, with the instruction set that TEGULA_ISA names at this moment.
std::shared_ptr<const codegen::Backend> make_backend();

/// The same for every instruction set.
ir::ReductionTree reduction_tree();

}  // namespace tegula::cpu
