// `x[...]` and `x[...] = value` of a traced tensor.
#pragma once

#include "python.h"

namespace tegula::python {

nb::object get_item(const Tensor& self, nb::handle index);
void set_item(const Tensor& self, nb::handle index, nb::handle value);

}  // namespace tegula::python
