#pragma once

#include "codegen/backend.h"

namespace tegula::cpu {

/// For the processor of that name, or without one for this one; see cpu/machine.h.
std::shared_ptr<const codegen::Backend> make_backend(std::string_view name = "");

/// The kernels of an export. Throws if this machine cannot run them.
codegen::Kernels load_kernels(const codegen::MachineCode& machine_code,
                              const std::vector<codegen::KernelCode>& codes);

}  // namespace tegula::cpu
