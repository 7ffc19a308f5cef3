// The rules for where a call's tensors may lie.
#pragma once

#include "operators/operator.h"

namespace tegula::device {

/// The device of the call. Copies there the host tensors that the operator takes, leaves 0-d ones
/// where they are, and refuses all others.
c10::Device place(const Operator& op, Arguments arguments);

/// For an elementwise operator: a destination may be exactly an input, or else apart from it.
void require_no_partial_overlap(const Operator& op, Arguments arguments);

}  // namespace tegula::device
