// What the PyTorch device's runtime needs from here: its build, and the CUDA driver.
#pragma once

#include "python.h"

namespace tegula::python {

void bind_device_runtime(nb::module_& module);

}  // namespace tegula::python
