// Running an operator in PyTorch's CPU kernels.
#pragma once

#include "operators/operator.h"

namespace tegula::device {

/// Raises what PyTorch would raise for the call on the CPU, and changes nothing. The results tell
/// which dtypes, shapes and strides to give; their values are never used. Indices that the
/// kernel would trust are replaced, and there are no results if their errors leave it in doubt.
Stack rehearse(const Operator& op, Arguments arguments, Rehearsal how);

/// Whether a rehearsal replaces some of these, and so says nothing of their values.
bool has_trusted_indices(const Operator& op, Arguments arguments);

/// The counted fallback. Writes reach the device whether the schema declares them or not, and
/// random numbers follow the device's generator.
Stack fall_back(const Operator& op, Arguments arguments, c10::Device device,
                const std::string& reason);

}  // namespace tegula::device
