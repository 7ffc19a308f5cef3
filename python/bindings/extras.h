#pragma once

#include "python.h"

namespace tegula::python {

void bind_extras(nb::module_& module);

}  // namespace tegula::python
