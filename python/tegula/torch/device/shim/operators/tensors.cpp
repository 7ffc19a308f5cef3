// The operators that make tensors and change what they describe. None launches a kernel.
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/Resize.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include "operators/blocked.h"

namespace tegula::device {
namespace {

constexpr c10::DispatchKeySet kDeviceKeys(c10::DispatchKey::PrivateUse1);

c10::Device device_for_new(std::optional<at::Layout> layout, std::optional<at::Device> device,
                           std::optional<bool> pin_memory) {
  TORCH_CHECK(layout.value_or(at::kStrided) == at::kStrided,
              "the tegula device has only dense tensors");
  TORCH_CHECK(!pin_memory.value_or(false), "Only dense CPU tensors can be pinned");
  return {kDeviceType, resolve_index(device ? device->index() : c10::DeviceIndex{-1})};
}

at::Tensor empty(c10::SymIntArrayRef size, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> layout, std::optional<at::Device> device,
                 std::optional<bool> pin_memory, std::optional<at::MemoryFormat> format) {
  const c10::DeviceGuard guard(device_for_new(layout, device, pin_memory));
  return at::detail::empty_generic(C10_AS_INTARRAYREF_SLOW(size), device_allocator(), kDeviceKeys,
                                   c10::dtype_or_default(dtype), format);
}

at::Tensor empty_strided(c10::SymIntArrayRef size, c10::SymIntArrayRef stride,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> layout,
                         std::optional<at::Device> device, std::optional<bool> pin_memory) {
  const c10::DeviceGuard guard(device_for_new(layout, device, pin_memory));
  at::detail::check_size_nonnegative(size);
  return at::detail::empty_strided_generic(C10_AS_INTARRAYREF_SLOW(size),
                                           C10_AS_INTARRAYREF_SLOW(stride), device_allocator(),
                                           kDeviceKeys, c10::dtype_or_default(dtype));
}

void reserve(const c10::Storage& storage, size_t bytes) {
  if (bytes <= storage.nbytes()) return;
  const c10::DeviceGuard guard(storage.device());
  unblock_storage(bytes_of(storage));
  at::detail::getPrivateUse1Hooks().resizePrivateUse1Bytes(storage, bytes);
}

/// The CPU's kernels for these touch only a tensor's description, once its storage is large enough.
void as_on_cpu(const c10::OperatorHandle& op, Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

size_t bytes_needed(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                    int64_t offset) {
  at::detail::check_size_nonnegative(sizes);
  // The CPU's kernel refuses what is wrong here.
  if (offset < 0 || c10::multiply_integers(sizes) == 0) return 0;
  if (strides.empty())
    return at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(), offset);
  if (strides.size() != sizes.size() || std::ranges::min(strides) < 0) return 0;
  return at::detail::computeStorageNbytes(sizes, strides, tensor.itemsize(), offset);
}

void resize(const c10::OperatorHandle& op, Stack* stack) {
  const Arguments arguments = Arguments(*stack).last(3);
  const at::Tensor& self = arguments[0].toTensor();
  const at::DimVector sizes = arguments[1].toDimVector();
  if (self.sizes() != c10::IntArrayRef(sizes) || !arguments[2].isNone())
    reserve(self.storage(), bytes_needed(self, sizes, {}, self.storage_offset()));
  as_on_cpu(op, stack);
}

void set_storage(const c10::OperatorHandle& op, Stack* stack) {
  const Arguments arguments = Arguments(*stack).last(5);
  const at::Tensor& self = arguments[0].toTensor();
  const c10::Storage storage = arguments[1].toStorage();
  if (storage.device() == self.device()) {
    reserve(storage, bytes_needed(self, arguments[3].toDimVector(), arguments[4].toDimVector(),
                                  arguments[2].toInt()));
  }
  as_on_cpu(op, stack);
}

at::Tensor& set_empty(at::Tensor& self) { return self.set_(self.new_empty({0})); }

/// Whether `self.data = from` is allowed. If it were not, `Module.to` would make new parameters,
/// and so untie shared weights and leave optimisers with the old ones.
bool can_take_data(const at::Tensor& self, const at::Tensor& from) {
  const auto is_dense = [](const at::Tensor& tensor) {
    return tensor.key_set().has(c10::DispatchKey::Dense) &&
           (is_on_device(tensor) || tensor.is_cpu() || tensor.is_cuda());
  };
  return (is_dense(self) && is_dense(from)) ||
         self.unsafeGetTensorImpl()->has_compatible_shallow_copy_type(from.key_set());
}

void record_stream(at::Tensor& self, c10::Stream stream) {
  stream_of(stream).uses(self.storage().data_ptr());
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", can_take_data);
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type", can_take_data);
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("set_", set_empty);
  library.impl("record_stream", record_stream);
  library.impl("resize_", torch::CppFunction::makeFromBoxedFunction<resize>());
  library.impl("set_.source_Storage_storage_offset",
               torch::CppFunction::makeFromBoxedFunction<set_storage>());
  for (const char* name :
       {"view", "as_strided", "_reshape_alias", "unfold", "view_as_real", "view_as_complex",
        "set_.source_Storage", "set_.source_Tensor", "is_set_to"})
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<as_on_cpu>());
}

}  // namespace tegula::device
