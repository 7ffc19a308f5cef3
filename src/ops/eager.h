// Ops on real arrays, outside `jit`. `run_now` is declared in ops/common.h.
#pragma once

#include "ops/common.h"

namespace tegula::ops {

/// The elements that `view` has now, in memory that it keeps.
const Array& contiguous_copy_of(const Tensor& view);

}  // namespace tegula::ops
