// Sums at indices that give the same bits on every run, as float atomics would not.
#pragma once

#include "ops/common.h"

namespace tegula::ops {

/// A copy of the matrix `start`, with row k of `terms` added to row `rows[k]`, in the order of k.
/// Each of `rows` is in range, or -1 for none.
Tensor added_to_rows(const Tensor& start, const Tensor& rows, const Tensor& terms);

}  // namespace tegula::ops
