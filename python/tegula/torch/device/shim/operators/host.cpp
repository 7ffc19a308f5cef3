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

Stack host_arguments(Arguments arguments, const HostCopies& copies) {
  Stack stack;
  for (const c10::IValue& argument : arguments)
    stack.push_back(argument.isDevice() ? c10::Device(at::kCPU) : map_tensors(argument, copies));
  return stack;
}

/// As `Fill` in stand_ins.py.
enum class Fill : uint8_t { Zeros, Ones, BadIndices };

/// The arguments of a small call of the same kind, on the host. Nothing if the call is small
/// itself, unless `at_any_size`.
std::optional<Stack> stand_ins(const Operator& op, Arguments arguments, Fill fill,
                               bool at_any_size) {
  const Answer answer =
      ask("make_stand_ins", {op.name, list_of(arguments), static_cast<int>(fill), at_any_size});
  if (answer.tensors.empty()) return std::nullopt;
  auto next = answer.tensors.begin();
  Stack stack(arguments.begin(), arguments.end());
  std::ranges::replace_if(stack, &c10::IValue::isDevice, c10::Device(at::kCPU));
  for (const int64_t place : answer.numbers) {
    c10::IValue& value = stack[place];
    // Numbers come as tensors too.
    if (value.isScalar()) {
      value = (next++)->toTensor().item();
    } else if (value.isList() && value.toListRef().front().isInt()) {
      const at::Tensor& numbers = (next++)->toTensor();
      value = c10::IntArrayRef(numbers.const_data_ptr<int64_t>(), numbers.numel());
    } else {
      value = map_tensors(value, [&](const at::Tensor& /*real*/) { return *next++; });
    }
  }
  return stack;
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
Stack replay_with_safe_indices(const Operator& op, Arguments arguments) {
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

Rehearsal rehearse(const Operator& op, Arguments arguments) {
  if (!op.is_rehearsed) return {};
  const NoWarnings no_warnings;
  for (const Fill fill : {Fill::Zeros, Fill::Ones}) {
    // The commonest operators need no values, and so do not wait for the stream.
    const std::optional<Stack> small =
        stand_ins(op, arguments, fill, op.collapses || op.is_product);
    if (!small) break;
    try {
      return {call_on_cpu(op, *small, 0)};
    } catch (const c10::Error&) {
      // The message should speak of the real sizes.
      continue;
    }
  }
  return {replay(op, arguments), true};
}

Stack replay(const Operator& op, Arguments arguments) {
  if (!op.is_rehearsed) return {};
  const NoWarnings no_warnings;
  Stack plain = PlainCopies(arguments).of(arguments);
  if (has_trusted_indices(op, plain)) return replay_with_safe_indices(op, plain);
  return call_on_cpu(op, host_arguments(plain, HostCopies(plain)), 0);
}

void raise_as_cpu(const Operator& op, Arguments arguments, const std::string& message) {
  if (!op.is_rehearsed) return;
  const std::optional<Stack> small = stand_ins(op, arguments, Fill::BadIndices, false);
  if (!small) {
    replay(op, arguments);
    return;
  }
  // The fault may be one of sizes.
  rehearse(op, arguments);
  try {
    const NoWarnings no_warnings;
    call_on_cpu(op, *small, 0);
  } catch (const c10::IndexError&) {
    TORCH_CHECK_INDEX(false, message);
  } catch (const c10::Error&) {
    TORCH_CHECK(false, message);
  }
}

Stack fall_back(const Operator& op, Arguments arguments, c10::Device device,
                const std::string& reason) {
  TORCH_CHECK_NOT_IMPLEMENTED(op.handle.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU),
                              op.name, " can run neither on the tegula device (", reason,
                              ") nor on the CPU");
  const BelowAutograd below_autograd;
  HostCopies copies(arguments);
  copies.note_contents();
  const uint64_t seed = is_seeded(op) ? draw_seed(generator_in(arguments), device.index()) : 0;
  Stack results = call_on_cpu(op, host_arguments(arguments, copies), seed);
  // After the call, so that bad input is not counted; before any write, since it may raise.
  ask("count_fallback", {op.name, reason});
  note_call(op.name, "host", device);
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
