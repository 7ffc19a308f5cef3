// What gradients need of the scans by a combiner.
#pragma once

#include "ir/formula.h"

namespace tegula::ops {

/// Along the last dim, `h[t] = a[t] h[t-1] + b[t]`, where the first is that of `b`.
ir::Formula linear_scan(const ir::Formula& a, const ir::Formula& b, bool reverse);

}  // namespace tegula::ops
