// View ops on real arrays, outside `jit`. They give views in the caller's library, and run nothing.
#pragma once

#include "trees.h"

namespace tegula::python {

/// What `body` returns for the leaves, with each tensor as a view of the first array. Null if that
/// array's library cannot make one.
nb::object eager_views(const Leaves& leaves, const std::function<nb::object(StandIns)>& body);

}  // namespace tegula::python
