// Elementwise calls. PyTorch's iterator broadcasts the operands, lays the result out as eager does
// and merges dims, so that most calls of any rank share a one-dimensional kernel.
#include <ATen/TensorIterator.h>

#include <algorithm>

#include "operators/host.h"
#include "operators/kernel.h"
#include "operators/launch.h"

namespace tegula::device {
namespace {

/// Operand 0 is the destination, and the others are the call's tensors that are read.
at::TensorIterator iterate(const Call& call, const at::Tensor& destination, at::ScalarType dtype) {
  at::TensorIteratorConfig config;
  config.set_check_mem_overlap(false).check_all_same_dtype(false).check_all_same_device(false);
  config.resize_outputs(call.op.form != Form::InPlace).add_output(destination);
  if (!destination.defined()) config.declare_static_dtype_and_device(dtype, call.device);
  const size_t inputs = call.tensors.size() - (call.op.form == Form::Out ? 1 : 0);
  for (size_t i = 0; i < inputs; ++i) config.add_const_input(*call.tensors[i]);
  // With only numbers to read, the result has no dims.
  for (const c10::IValue& argument : call.arguments) {
    if (inputs == 0 && argument.isTensor() && argument.toTensor().is_cpu())
      config.add_const_input(argument.toTensor());
  }
  return config.build();
}

/// The call's tensors, and last a new result. A 0-d one stays so, as that counts in promotion.
std::optional<Arrays> collapse(const Call& call, const at::TensorIterator& iterator) {
  const int rank = iterator.ndim();
  if (rank > api::kMostDims) return std::nullopt;
  Arrays arrays;
  for (size_t i = 0; i < call.tensors.size(); ++i) {
    const bool is_result = call.op.form != Form::InPlace && i + 1 == call.tensors.size();
    const int operand = is_result ? 0 : static_cast<int>(i) + 1;
    const at::Tensor& tensor = *call.tensors[i];
    std::optional<api::Array> array = array_of(tensor, /*with_dims=*/false);
    if (!array) return std::nullopt;
    array->rank = tensor.dim() == 0 ? 0 : rank;
    for (int dim = 0; dim < array->rank; ++dim) {
      array->shape[dim] = iterator.shape()[rank - 1 - dim];
      array->strides[dim] = iterator.strides(operand)[rank - 1 - dim] / tensor.element_size();
    }
    arrays.push_back(*array);
  }
  return arrays;
}

Entry plan_collapsed(const Call& call, const Entry& known, const Arrays& arrays,
                     const Stack& expected) {
  const BelowAutograd below_autograd;
  const auto* array = arrays.begin();
  const auto next_view = [&](const at::Tensor& tensor) {
    if (!is_on_device(tensor)) return tensor;
    const size_t rank = array->rank;
    const api::Array& collapsed = *array++;
    return tensor.as_strided({collapsed.shape, rank}, {collapsed.strides, rank});
  };
  Stack views;
  for (const c10::IValue& argument : call.arguments)
    views.push_back(map_tensors(argument, next_view));
  const at::Tensor destination =
      call.op.form == Form::Plain
          ? next_view(*call.tensors.back())
          : (call.op.form == Form::Out ? views.back() : views.front()).toTensor();
  Entry entry = choose_route(call, &known, views, expected, destination);
  entry.dtype = known.dtype;
  return entry;
}

}  // namespace

std::optional<at::Tensor> run_collapsed(const Operator& op, Arguments arguments,
                                        c10::Device device) {
  Call call(op, arguments, device, /*ignores_layout=*/true);
  std::shared_ptr<const Entry> known = op.find(call.key());
  Stack expected;
  if (!known) {
    expected = rehearse(op, arguments).results;
    known = op.remember(call.key(), {.dtype = expected.front().toTensor().scalar_type()});
  }
  if (known->route != Route::Plan) return std::nullopt;

  const at::Tensor unmade;
  const at::Tensor& destination =
      op.form == Form::Plain
          ? unmade
          : (op.form == Form::Out ? arguments.back() : arguments.front()).toTensor();
  const at::TensorIterator iterator = iterate(call, destination, known->dtype);
  const at::Tensor& result = iterator.output();
  if (iterator.numel() == 0) return result;
  if (op.form == Form::Plain) call.tensors.push_back(&result);
  const std::optional<Arrays> arrays = collapse(call, iterator);
  if (!arrays) return std::nullopt;

  if (Launch launch(call, *arrays, known->plans); launch.is_found()) {
    launch.run();
    return result;
  }
  if (expected.empty()) expected = rehearse(op, arguments).results;
  const Entry entry = plan_collapsed(call, *known, *arrays, expected);
  if (entry.route != Route::Plan) {
    // Python asks for the host if it is these dtypes and options that have no plan.
    if (entry.route == Route::Host) op.remember(call.key(), entry);
    return std::nullopt;
  }
  op.remember(call.key(), entry);
  Launch launch(call, *arrays, entry.plans);
  TORCH_INTERNAL_ASSERT(launch.is_found(), "the plan for ", op.name, " refuses its call");
  launch.run();
  return result;
}

}  // namespace tegula::device
