// The best that this machine does, measured with Tegula's own plainest kernels. Each figure is
// measured once for a device and a thread count.
#pragma once

#include "tegula/array.h"

namespace tegula {

/// The time of a copy that reads and writes `bytes` in all.
double copy_seconds(Device device, double bytes);

/// The time of this many operations of a large matmul.
double product_seconds(Device device, DType operand, double operations);

}  // namespace tegula
