#include "operators/placement.h"

#include <ATen/EmptyTensor.h>
#include <ATen/MemoryOverlap.h>

#include <algorithm>

#include "operators/call.h"

namespace tegula::device {
namespace {

std::optional<c10::Device> first_device(const Operator& op, Arguments arguments, bool of_inputs) {
  std::optional<c10::Device> found;
  for (size_t i = 0; i < arguments.size() && !found; ++i) {
    if (of_inputs && op.form == Form::Out && op.writes(i)) continue;
    if (arguments[i].isDevice() && arguments[i].toDevice().is_privateuseone())
      return c10::Device(kDeviceType, resolve_index(arguments[i].toDevice().index()));
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (!found && is_on_device(tensor)) found = tensor.device();
    });
  }
  return found;
}

bool are_same_elements(const at::Tensor& a, const at::Tensor& b) {
  if (a.const_data_ptr() != b.const_data_ptr() || a.itemsize() != b.itemsize()) return false;
  if (a.numel() != b.numel()) return false;
  for (int64_t back = 1; back <= std::min(a.dim(), b.dim()); ++back) {
    if (a.size(-back) != b.size(-back)) return false;
    if (a.size(-back) > 1 && a.stride(-back) != b.stride(-back)) return false;
  }
  return true;
}

/// For tensors of one storage.
bool share_bytes(const at::Tensor& a, const at::Tensor& b) {
  const auto [a_first, a_end] = byte_span(a);
  const auto [b_first, b_end] = byte_span(b);
  if (std::max(a_first, b_first) >= std::min(a_end, b_end)) return false;
  const std::optional<api::Array> a_array = array_of(a);
  const std::optional<api::Array> b_array = array_of(b);
  if (a_array && b_array && plan_table->are_disjoint(*a_array, *b_array)) return false;

  // Strides can interleave in ways that no quick rule decides, so mark one and look at the other.
  const BelowAutograd below_autograd;
  const int64_t first = std::min(a_first, b_first);
  const at::Tensor marks = at::detail::empty_cpu({std::max(a_end, b_end) - first}, at::kBool);
  const auto marks_of = [&](const at::Tensor& tensor) {
    c10::DimVector sizes(tensor.sizes());
    c10::DimVector strides(tensor.strides());
    for (int64_t& stride : strides) stride *= tensor.element_size();
    sizes.push_back(tensor.element_size());
    strides.push_back(1);
    return marks.as_strided(sizes, strides, byte_span(tensor).first - first);
  };
  marks.zero_();
  marks_of(a).fill_(true);
  return marks_of(b).any().item<bool>();
}

}  // namespace

c10::Device place(const Operator& op, Arguments arguments) {
  std::optional<c10::Device> device = first_device(op, arguments, true);
  if (!device) {
    device = first_device(op, arguments, false);
    TORCH_CHECK(!device || op.treatments.front() != Treatment::Moved, op.name, ": 'out' is on ",
                *device, ", but no operand is. Move one of them there");
  }
  if (!device) device = c10::Device(kDeviceType, resolve_index(-1));

  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool is_moved = op.treatments[i] == Treatment::Moved;
    bool needs_copy = false;
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      if (tensor.device() == *device) {
        needs_copy |= tensor.is_neg() && !op.writes(i);
        return;
      }
      TORCH_CHECK(tensor.is_cpu() && !op.writes(i) && (is_moved || tensor.dim() == 0),
                  "Expected all tensors to be on the same device, but ", op.name, " got '",
                  op.schema().arguments()[i].name(), "' on ", tensor.device(),
                  " and another argument on ", *device);
      needs_copy |= tensor.dim() > 0 || arguments[i].isList();
    });
    if (!needs_copy) continue;
    const BelowAutograd below_autograd;
    arguments[i] = map_tensors(
        arguments[i], [&](const at::Tensor& tensor) { return tensor.to(*device).resolve_neg(); });
  }
  return *device;
}

void require_no_partial_overlap(const Operator& op, Arguments arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!op.writes(i)) continue;
    const at::Tensor& destination = arguments[i].toTensor();
    at::assert_no_internal_overlap(destination);
    for (size_t j = 0; j < arguments.size(); ++j) {
      for_each_tensor(arguments[j], [&](const at::Tensor& input) {
        if (i == j || !destination.is_alias_of(input)) return;
        TORCH_CHECK(are_same_elements(destination, input) || !share_bytes(destination, input),
                    "unsupported operation: some elements of the input tensor and the written-to "
                    "tensor refer to a single memory location. Please clone() '",
                    op.schema().arguments()[j].name(), "' before calling ", op.name);
      });
    }
  }
}

}  // namespace tegula::device
