#pragma once

#include "codegen/backend.h"

namespace tegula::cpu {

/// The back end for this machine, with the instruction set that TEGULA_ISA names at this moment.
std::shared_ptr<const codegen::Backend> make_backend();

/// The kernels of an export. Throws if this machine cannot run them.
codegen::Kernels load_kernels(const codegen::MachineCode& machine_code,
                              const std::vector<codegen::KernelCode>& codes);

/// The same for every instruction set.
ir::ReductionTree reduction_tree();

}  // namespace tegula::cpu
