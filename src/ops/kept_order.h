// The dim orders of results under `ResultOrder::Keep`.
#pragma once

#include "ir/signature.h"

namespace tegula::ops {

/// Gives each output that has no dim order the one that follows from the arguments' strides.
/// `arguments` are those of the call that was traced.
void keep_dim_orders(ir::Traced& traced, const ir::Arguments& arguments);

}  // namespace tegula::ops
