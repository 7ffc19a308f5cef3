#pragma once

#include "codegen/backend.h"

namespace tegula::cuda {

/// The back end for an architecture, such as 90 for sm_90. Building needs NVRTC, but no driver.
std::shared_ptr<const codegen::Backend> make_backend(int architecture);

/// The back end for one of this machine's GPUs.
std::shared_ptr<const codegen::Backend> make_backend(Device device);

}  // namespace tegula::cuda
