// Puts the boxed kernel behind PyTorch's dispatcher.
#include <ATen/native/transformers/attention.h>
#include <ATen/ops/_fused_sdp_choice_native.h>
#include <torch/library.h>

#include <map>

#include "operators/kernel.h"

namespace tegula::device {
namespace {

/// Copies a host operand before autograd records the call, so that its gradient is copied back.
void move_host_operands(const c10::OperatorHandle& op, Stack* stack) {
  const Arguments operands = Arguments(*stack).last(2);
  for (size_t i = 0; i < 2; ++i) {
    const at::Tensor& operand = operands[i].toTensor();
    if (operand.is_cpu() && operand.dim() > 0)
      operands[i] = operand.to(operands[1 - i].toTensor().device());
  }
  op.callBoxedForDispatchKey(c10::DispatchKey::Autograd, *stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<boxed_kernel>());
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  for (const char* name : {"maximum", "minimum"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<move_host_operands>());
}

TEGULA_EXPORT const char* tegula_start_operators(const api::Plans* table) {
  return for_python([&] {
    plan_table = table;
    // Attention is fused wherever it would be on the CPU, and by the same operator.
    at::native::_fused_sdp_choice_stub.set_privateuse1_dispatch_ptr(
        at::native::_fused_sdp_choice_cpp);
  });
}

TEGULA_EXPORT const char* tegula_forget_operators() { return for_python(Operator::forget_all); }

/// For an operator with a composite kernel, which would otherwise come before the fallback.
TEGULA_EXPORT const char* tegula_take_operator(const char* name) {
  return for_python([&] {
    static auto& registrations = *new std::map<std::string, c10::RegistrationHandleRAII>;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    const c10::OperatorName parsed = parse_operator_name(name);
    // `custom_op` may give a name to another function.
    if (const auto handle = dispatcher.findSchema(parsed)) Operator::forget(*handle);
    if (registrations.contains(name)) return;
    registrations.emplace(
        name, dispatcher.registerImpl(parsed, c10::DispatchKey::PrivateUse1,
                                      c10::KernelFunction::makeFromBoxedFunction<boxed_kernel>(),
                                      std::nullopt, nullptr, "the tegula device"));
  });
}

}  // namespace tegula::device
