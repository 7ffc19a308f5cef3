// Running an operator in PyTorch's CPU kernels.
#pragma once

#include "operators/operator.h"

namespace tegula::device {

struct Rehearsal {
  /// They tell which dtypes and orders of strides to give; their values are never used. There are
  /// none if the CPU's kernel leaves that in doubt.
  Stack results;
  /// The kernel saw the call's own sizes, and so did not merely see small stand-ins.
  bool has_real_sizes = false;
};

/// Raises what PyTorch would raise for the call on the CPU, and changes nothing. A large call is
/// rehearsed on stand-ins, which say nothing of its values.
Rehearsal rehearse(const Operator& op, Arguments arguments);

/// The same on copies of the operands, whatever their size, for a call that has failed. Indices
/// that the kernel would trust are replaced.
Stack replay(const Operator& op, Arguments arguments);

/// For a call whose plan has found a fault: raises it as the CPU would, if that can be told.
/// For a large call, that is the type of error which a bad index has, with the plan's message.
void raise_as_cpu(const Operator& op, Arguments arguments, const std::string& message);

/// Whether a replay replaces some of these, and so says nothing of their values.
bool has_trusted_indices(const Operator& op, Arguments arguments);

/// The counted fallback. Writes reach the device whether the schema declares them or not, and
/// random numbers follow the device's generator.
Stack fall_back(const Operator& op, Arguments arguments, c10::Device device,
                const std::string& reason);

}  // namespace tegula::device
