#include "operators/host.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "operators/blocked.h"

namespace tegula::device {
namespace {

/// Host copies of the parts of device storages that a call can reach. Tensors that overlap on the
/// device do so here too.
class HostCopies {
 public:
  explicit HostCopies(Arguments arguments) {
    for (const c10::IValue& argument : arguments)
      for_each_tensor(argument, [&](const at::Tensor& tensor) { cover(tensor); });
    for (auto& [storage, part] : parts_) {
      part.copy = at::detail::empty_cpu({part.end - part.first}, at::kByte).storage();
      if (part.end == 0) continue;
      const Stream& stream = current_stream(storage->device().index());
      copy_to_host(stream, part.copy.mutable_data(),
                   static_cast<const char*>(storage->data()) + part.first, part.copy.nbytes(),
                   false);
    }
  }

  at::Tensor operator()(const at::Tensor& tensor) const {
    if (!is_on_device(tensor)) return tensor;
    at::Tensor& copy = tensors_[tensor.unsafeGetTensorImpl()];
    if (copy.defined()) return copy;
    // An empty destination will be resized, and must not grow into its neighbours.
    if (tensor.numel() == 0)
      return copy = view_into(at::detail::empty_cpu({0}, at::kByte).storage(), 0, tensor);
    const Part& part = parts_.at(tensor.storage().unsafeGetStorageImpl());
    return copy = view_into(part.copy, tensor.storage_offset() - part.first / tensor.element_size(),
                            tensor);
  }

  void note_contents() {
    for (auto& [storage, part] : parts_)
      part.before.assign(static_cast<const char*>(part.copy.data()), part.copy.nbytes());
  }

  /// Writes back what has changed since `note_contents`.
  void write_back() const {
    for (const auto& [storage, part] : parts_) {
      const std::string_view after(static_cast<const char*>(part.copy.data()), part.before.size());
      if (after == part.before) continue;
      const Stream& stream = current_stream(storage->device().index());
      stream.uses(storage->data_ptr());
      copy_to_device(stream, static_cast<char*>(storage->mutable_data()) + part.first, after.data(),
                     after.size(), false);
    }
  }

 private:
  struct Part {
    int64_t first = 0;
    int64_t end = 0;
    c10::Storage copy;
    std::string before;
  };

  void cover(const at::Tensor& tensor) {
    if (!is_on_device(tensor) || tensor.numel() == 0) return;
    constexpr int64_t kWidestElement = 16;
    auto [first, end] = byte_span(tensor);
    first -= first % kWidestElement;
    Part& part = parts_[tensor.storage().unsafeGetStorageImpl()];
    part.first = part.end == 0 ? first : std::min(part.first, first);
    part.end = std::max(part.end, end);
  }

  std::map<c10::StorageImpl*, Part> parts_;
  mutable std::map<const c10::TensorImpl*, at::Tensor> tensors_;
};

/// Ones in place of each device tensor, with large sizes made small and equal sizes kept equal.
class SmallStandIns {
 public:
  at::Tensor operator()(const at::Tensor& tensor) const {
    constexpr int64_t kSmall = 8;
    if (!is_on_device(tensor)) return tensor;
    c10::DimVector shape(tensor.sizes());
    for (int64_t& size : shape) {
      if (size >= kSmall) size = sizes_.try_emplace(size, kSmall + sizes_.size()).first->second;
    }
    return at::Tensor(at::detail::empty_cpu(shape, tensor.scalar_type())).fill_(1);
  }

 private:
  mutable std::map<int64_t, int64_t> sizes_;
};

template <typename ToHost>
Stack host_arguments(Arguments arguments, const ToHost& to_host) {
  Stack stack;
  for (const c10::IValue& argument : arguments)
    stack.push_back(argument.isDevice() ? c10::Device(at::kCPU) : map_tensors(argument, to_host));
  return stack;
}

bool runs_on_cpu(const Operator& op) {
  return op.handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU);
}

bool is_seeded(const Operator& op) { return op.handle.hasTag(at::Tag::nondeterministic_seeded); }

/// Leaves the CPU's own generator as it was.
Stack call_on_cpu(const Operator& op, Stack stack, uint64_t seed) {
  const BelowAutograd below_autograd;
  bool has_generator = false;
  for (size_t i = 0; is_seeded(op) && i < stack.size(); ++i) {
    if (op.schema().arguments()[i].name() != "generator") continue;
    stack[i] = at::detail::createCPUGenerator(seed);
    has_generator = true;
  }
  at::Generator shared = at::detail::getDefaultCPUGenerator();
  at::Tensor state;
  if (is_seeded(op) && !has_generator) {
    const std::lock_guard lock(shared.mutex());
    state = shared.get_state();
    shared.set_current_seed(seed);
  }
  const auto restore = c10::make_scope_exit([&] {
    if (!state.defined()) return;
    const std::lock_guard lock(shared.mutex());
    shared.set_state(state);
  });
  op.handle.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  return stack;
}

class NoWarnings final : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}

  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

bool is_trusted(const Operator& op, Arguments arguments, size_t i) {
  return op.treatments[i] == Treatment::Trusted && arguments[i].isTensor() &&
         arguments[i].toTensor().defined() &&
         c10::isIntegralType(arguments[i].toTensor().scalar_type(), /*includeBool=*/false);
}

/// Zero is an index wherever there is one, and one may be a length. An error that both give is not
/// theirs.
Stack rehearse_with_safe_indices(const Operator& op, Arguments arguments) {
  const BelowAutograd below_autograd;
  std::string earlier;
  for (const int64_t index : {0, 1}) {
    Stack stack = host_arguments(arguments, HostCopies(arguments));
    for (size_t i = 0; i < stack.size(); ++i) {
      if (is_trusted(op, arguments, i)) stack[i] = stack[i].toTensor().clone().fill_(index);
    }
    try {
      // A copy: PyTorch 2.11 drops its arguments before it takes hold of those that it returns.
      return call_on_cpu(op, stack, 0);
    } catch (const c10::Error& error) {
      if (earlier == error.msg()) throw;
      earlier = error.msg();
    }
  }
  return {};
}

}  // namespace

bool has_trusted_indices(const Operator& op, Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (is_trusted(op, arguments, i)) return true;
  }
  return false;
}

Stack rehearse(const Operator& op, Arguments arguments, Rehearsal how) {
  if (how == Rehearsal::None || !runs_on_cpu(op)) return {};
  if (how == Rehearsal::Real && has_blocked_storage(arguments)) {
    Stack plain = PlainCopies().of(arguments);
    return rehearse(op, plain, how);
  }
  const NoWarnings no_warnings;
  if (has_trusted_indices(op, arguments)) return rehearse_with_safe_indices(op, arguments);
  if (how == Rehearsal::Real)
    return call_on_cpu(op, host_arguments(arguments, HostCopies(arguments)), 0);
  try {
    const BelowAutograd below_autograd;
    return call_on_cpu(op, host_arguments(arguments, SmallStandIns()), 0);
  } catch (const c10::Error&) {
    // The message should speak of the real sizes.
    return rehearse(op, arguments, Rehearsal::Real);
  }
}

Stack fall_back(const Operator& op, Arguments arguments, c10::Device device,
                const std::string& reason) {
  TORCH_CHECK_NOT_IMPLEMENTED(runs_on_cpu(op), op.name, " can run neither on the tegula device (",
                              reason, ") nor on the CPU");
  const BelowAutograd below_autograd;
  HostCopies copies(arguments);
  copies.note_contents();
  const uint64_t seed = is_seeded(op) ? draw_seed(generator_in(arguments), device.index()) : 0;
  Stack results = call_on_cpu(op, host_arguments(arguments, copies), seed);
  // After the call, so that bad input is not counted; before any write, since it may raise.
  ask("count_fallback", {op.name, reason});
  copies.write_back();

  std::map<const c10::TensorImpl*, at::Tensor> destinations;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!op.writes(i)) continue;
    for_each_tensor(arguments[i], [&](const at::Tensor& destination) {
      const at::Tensor copy = copies(destination);
      destinations[copy.unsafeGetTensorImpl()] = destination;
      if (copy.sizes() != destination.sizes()) destination.resize_(copy.sizes()).copy_(copy);
    });
  }
  for (c10::IValue& result : results) {
    result = map_tensors(result, [&](const at::Tensor& tensor) {
      const auto found = destinations.find(tensor.unsafeGetTensorImpl());
      if (found != destinations.end()) return found->second;
      const bool stays = tensor.layout() != at::kStrided || tensor.is_quantized();
      return stays ? tensor : tensor.to(device);
    });
  }
  return results;
}

}  // namespace tegula::device
