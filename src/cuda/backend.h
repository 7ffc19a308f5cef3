#pragma once

#include "codegen/backend.h"

namespace tegula::cuda {

/// The back end for an architecture, such as 90 for sm_90. Building needs NVRTC, but no driver.
std::shared_ptr<const codegen::Backend> make_backend(int architecture);

/// The back end for one of this machine's GPUs.
std::shared_ptr<const codegen::Backend> make_backend(Device device);

/// The number in a name such as "sm_90".
std::optional<int> architecture_named(std::string_view name);

/// The kernels of an export. This needs no driver, and a GPU that cannot run them is an error when
/// they are first launched on it.
codegen::Kernels load_kernels(const codegen::MachineCode& machine_code,
                              const std::vector<codegen::KernelCode>& codes);

}  // namespace tegula::cuda
