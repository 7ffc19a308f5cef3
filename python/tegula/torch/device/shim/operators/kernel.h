// The one kernel behind the device's operators.
#pragma once

#include "operators/call.h"

namespace tegula::device {

void boxed_kernel(const c10::OperatorHandle& handle, Stack* stack);

/// The results of a call, which may replace its arguments with copies.
Stack run_operator(const Operator& op, Arguments arguments);

/// For a call with an elementwise lowering. Nothing if that cannot serve.
std::optional<at::Tensor> run_collapsed(const Operator& op, Arguments arguments,
                                        c10::Device device);

/// Runs an in-place or `out=` form by way of the functional one.
Stack run_functional(const Operator& op, Arguments arguments);

/// Has Python choose how to run the call, and compile a plan if that is the way. `earlier` is the
/// key's entry, if it has one. `arguments` stand in for the call's, and `expected` is what the
/// rehearsal gave. A collapsed call gives the view that its result goes to.
Entry choose_route(const Call& call, const Entry* earlier, Arguments arguments,
                   const Stack& expected, const at::Tensor& destination = {});

}  // namespace tegula::device
