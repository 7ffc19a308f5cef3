// Autocast, by the rules that PyTorch has for CUDA. `_autocast.py` says which operator has which.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <span>

#include "runtime.h"

// Their header includes every operator, which would double the time of the build.
namespace at::autocast {
TORCH_API ScalarType get_autocast_dtype(DeviceType device_type);
TORCH_API Tensor cached_cast(ScalarType to_type, const Tensor& arg, DeviceType device_type);
}  // namespace at::autocast

namespace tegula::device {
namespace {

constexpr c10::DispatchKey kAutocastKey = c10::DispatchKey::AutocastPrivateUse1;

using Arguments = std::span<c10::IValue>;
using Rule = void (*)(const c10::FunctionSchema&, Arguments);

bool may_cast(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_privateuseone() && tensor.is_floating_point() &&
         tensor.scalar_type() != at::kDouble;
}

void cast_all(at::ScalarType dtype, Arguments arguments) {
  const auto cast = [&](const at::Tensor& tensor) {
    return may_cast(tensor) ? at::autocast::cached_cast(dtype, tensor, kDeviceType) : tensor;
  };
  for (c10::IValue& argument : arguments) {
    if (argument.isTensor()) {
      argument = cast(argument.toTensor());
    } else if (argument.isTensorList()) {
      std::vector<at::Tensor> tensors = argument.toTensorVector();
      std::ranges::transform(tensors, tensors.begin(), cast);
      argument = tensors;
    }
  }
}

void to_lower_precision(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  cast_all(at::autocast::get_autocast_dtype(kDeviceType), arguments);
}

void to_float32(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  cast_all(at::kFloat, arguments);
}

void to_widest(const c10::FunctionSchema& /*schema*/, Arguments arguments) {
  const at::ScalarType lower = at::autocast::get_autocast_dtype(kDeviceType);
  const bool all_lower = std::ranges::all_of(arguments, [&](const c10::IValue& argument) {
    return !argument.isTensor() || !may_cast(argument.toTensor()) ||
           argument.toTensor().scalar_type() == lower;
  });
  cast_all(all_lower ? lower : at::kFloat, arguments);
}

/// For an operator with an optional result dtype, which the caller's choice overrides.
void ask_for_float32(const c10::FunctionSchema& schema, Arguments arguments) {
  c10::IValue& dtype = arguments[schema.argumentIndexWithName("dtype").value()];
  if (dtype.isNone() && may_cast(arguments[0].toTensor())) dtype = at::kFloat;
}

template <Rule rule>
void cast_and_call(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard once(kAutocastKey);
  rule(op.schema(), Arguments(*stack).last(op.schema().arguments().size()));
  op.callBoxed(stack);
}

template <Rule rule>
torch::CppFunction kernel_for() {
  return torch::CppFunction::makeFromBoxedFunction<cast_and_call<rule>>();
}

torch::Library& autocast_library(const char* space) {
  return *new torch::Library(torch::Library::IMPL, space, kAutocastKey, __FILE__, __LINE__);
}

}  // namespace

/// `rule` is an index into `_autocast.RULES`.
TEGULA_EXPORT const char* tegula_autocast(const char* op, int rule) {
  return for_python([&] {
    static torch::Library& aten = []() -> torch::Library& {
      autocast_library("_").fallback(torch::CppFunction::makeFallthrough());
      return autocast_library("aten");
    }();
    constexpr std::array kKernels = {kernel_for<to_lower_precision>, kernel_for<to_float32>,
                                     kernel_for<ask_for_float32>, kernel_for<to_widest>};
    aten.impl(op, kKernels.at(rule)());
  });
}

}  // namespace tegula::device
