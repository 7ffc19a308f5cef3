// What the runtime registers with PyTorch, besides its allocators.
#pragma once

#include <ATen/core/Generator.h>

#include "runtime.h"

namespace tegula::device {

void register_guard();
void register_hooks();
void register_profiler();

at::Generator new_generator(c10::DeviceIndex index);
/// There is one for any index that could be a device's, so that seeding need not count the GPUs.
at::Generator& default_generator(c10::DeviceIndex index);

}  // namespace tegula::device
