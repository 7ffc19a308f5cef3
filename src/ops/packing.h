// 4-bit elements take a byte each inside a program, and share bytes in its arguments and results.
#pragma once

#include "ops/common.h"

namespace tegula::ops {

/// The elements that the uint8 tensor stands for.
Tensor unpacked(const Tensor& bytes, ir::Packing packing);
/// A 4-bit tensor with dims, as uint8. An odd row ends with a zero.
Tensor packed(const TensorState& elements);

}  // namespace tegula::ops
