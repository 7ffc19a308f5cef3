// The gradient of a convolution.
#pragma once

#include "ops/conv_forms.h"

namespace tegula::ops {

/// `sums_of(convolution)`, with a rule. A derived backward would save the windows.
Tensor sums_with_rule(const Convolution& convolution);

}  // namespace tegula::ops
