// In-place and `out=` forms, derived from the functional one.
#include <ATen/MemoryOverlap.h>
#include <ATen/native/Resize.h>

#include "operators/blocked.h"
#include "operators/kernel.h"

namespace tegula::device {
namespace {

/// The arguments of the same names. A factory or a reduction that is told no dtype takes that of
/// its destination.
Stack functional_arguments(const Operator& op, const Operator& functional, Arguments arguments,
                           const at::Tensor& destination) {
  const bool is_complex = arguments.front().isTensor() && arguments.front().toTensor().is_complex();
  Stack stack;
  for (const c10::Argument& parameter : functional.schema().arguments()) {
    const std::optional<int> place = op.schema().argumentIndexWithName(parameter.name());
    c10::IValue& value = stack.emplace_back(place ? arguments[*place] : c10::IValue());
    if (!value.isNone() || op.form != Form::Out) continue;
    if (parameter.name() == "dtype" && !is_complex) value = destination.scalar_type();
    if (parameter.name() == "device") value = destination.device();
  }
  return stack;
}

}  // namespace

Stack run_functional(const Operator& op, Arguments arguments) {
  const BelowAutograd below_autograd;
  const Operator& functional = Operator::of(*op.functional);
  const Arguments destinations =
      op.form == Form::Out ? arguments.last(op.schema().returns().size()) : arguments.first(1);
  for (const c10::IValue& destination : destinations)
    at::assert_no_internal_overlap(destination.toTensor());
  // Not through the dispatcher, where a composite kernel may lead back to this form.
  Stack inputs = functional_arguments(op, functional, arguments, destinations.front().toTensor());
  const Stack results = run_operator(functional, inputs);
  for (size_t i = 0; i < destinations.size(); ++i) {
    const at::Tensor& destination = destinations[i].toTensor();
    const at::Tensor& result = results[i].toTensor();
    if (!result.defined()) continue;
    if (op.form == Form::InPlace) {
      TORCH_CHECK(destination.sizes() == result.sizes(), op.name, ": output with shape ",
                  destination.sizes(), " doesn't match the result's shape ", result.sizes());
    } else if (is_blocked(destination)) {
      resize_blocked(destination, result.sizes());
    } else if (at::native::resize_output(destination, result.sizes()) &&
               result.is_non_overlapping_and_dense()) {
      destination.as_strided_(result.sizes(), result.strides());
    }
    destination.copy_(result);
  }
  return {destinations.begin(), destinations.end()};
}

}  // namespace tegula::device
