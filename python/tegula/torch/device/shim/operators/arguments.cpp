#include "operators/arguments.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>

namespace tegula::device {
namespace {

at::Tensor tensor_on(const c10::Storage& storage, caffe2::TypeMeta dtype) {
  const auto key =
      storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::PrivateUse1;
  return at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage), c10::DispatchKeySet(key),
                                                  dtype);
}

}  // namespace

c10::GeneratorImpl* generator_in(Arguments arguments) {
  const auto found = std::ranges::find_if(arguments, &c10::IValue::isGenerator);
  return found == arguments.end() ? nullptr : found->toGenerator().unsafeGetGeneratorImpl();
}

at::Tensor view_into(const c10::Storage& storage, int64_t offset, const at::Tensor& model) {
  at::Tensor view = tensor_on(storage, model.dtype());
  view.unsafeGetTensorImpl()->set_sizes_and_strides(model.sizes(), model.strides(), offset);
  view._set_conj(model.is_conj());
  view._set_neg(model.is_neg());
  return view;
}

std::pair<int64_t, int64_t> byte_span(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return {0, 0};
  const auto end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                    tensor.itemsize(), tensor.storage_offset());
  TORCH_CHECK(end <= tensor.storage().nbytes(), "a tensor of shape ", tensor.sizes(), " needs ",
              end, " bytes, but its storage was resized to ", tensor.storage().nbytes());
  return {tensor.storage_offset() * tensor.element_size(), static_cast<int64_t>(end)};
}

at::Tensor dense_on(const c10::Storage& storage, caffe2::TypeMeta dtype, c10::IntArrayRef sizes) {
  at::Tensor tensor = tensor_on(storage, dtype);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

at::Tensor bytes_of(const c10::Storage& storage) {
  return dense_on(storage, caffe2::TypeMeta::Make<uint8_t>(),
                  {static_cast<int64_t>(storage.nbytes())});
}

}  // namespace tegula::device
