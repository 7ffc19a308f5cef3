// An operator's boxed arguments, and the tensors among them.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <span>

#include "runtime.h"

namespace tegula::device {

using Stack = torch::jit::Stack;
using Arguments = std::span<c10::IValue>;

inline bool is_on_device(const at::Tensor& tensor) { return tensor.is_privateuseone(); }

/// Visits the defined tensors in `value`, which may be a list.
template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  } else if (value.isTensor() && value.toTensor().defined()) {
    visit(value.toTensor());
  }
}

/// `value` with `change(tensor)` for each defined tensor. A list is copied, as its owner shares it.
template <typename Change>
c10::IValue map_tensors(const c10::IValue& value, const Change& change) {
  if (value.isTensor() && value.toTensor().defined()) return change(value.toTensor());
  if (!value.isList()) return value;
  c10::impl::GenericList changed(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) changed.push_back(map_tensors(item, change));
  return changed;
}

/// Null if the call names none.
c10::GeneratorImpl* generator_in(Arguments arguments);

/// A tensor like `model` in dtype, sizes, strides and lazy signs, on other memory.
at::Tensor view_into(const c10::Storage& storage, int64_t offset, const at::Tensor& model);

/// The bytes of its storage from a tensor's first element to the end of its last.
std::pair<int64_t, int64_t> byte_span(const at::Tensor& tensor);

/// A dense tensor at the start of a storage.
at::Tensor dense_on(const c10::Storage& storage, caffe2::TypeMeta dtype, c10::IntArrayRef sizes);

/// The whole of a storage.
at::Tensor bytes_of(const c10::Storage& storage);

/// Keeps the ops that a kernel calls from autograd, autocast and version counters.
class BelowAutograd {
  c10::impl::ExcludeDispatchKeyGuard guard_{c10::autograd_dispatch_keyset_with_ADInplaceOrView |
                                            c10::autocast_dispatch_keyset};
};

}  // namespace tegula::device
