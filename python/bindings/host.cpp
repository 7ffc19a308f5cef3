#include "host.h"

#include "convert.h"

namespace tegula::python {

void note_writes(const ir::Signature& signature, const Leaves& leaves) {
  for (size_t i = 0; i < leaves.arguments().arrays.size(); ++i) {
    if (signature.arrays[i].written && torch::is_tensor(leaves.array(i)))
      torch::note_write(leaves.array(i));
  }
}

PythonHost::~PythonHost() {
  lock();
  for (PyObject* output : outputs_.span()) Py_XDECREF(output);
}

void* PythonHost::allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                                  std::span<const int> order) {
  lock();
  void* data = nullptr;
  nb::object array = new_array(dtype, {shape, order}, data);
  while (outputs_.size() <= static_cast<size_t>(position)) outputs_.append() = nullptr;
  outputs_[position] = array.release().ptr();
  return data;
}

void* PythonHost::allocate_workspace(size_t bytes) {
  if (!uses_torch_workspace()) return Host::allocate_workspace(bytes);
  lock();
  const std::array shape = {std::max<int64_t>(static_cast<int64_t>(bytes), 1)};
  void* data = nullptr;
  nb::object tensor =
      torch::new_tensor(leaves_.framework(), stream().device, uint8, {shape}, {}, data);
  torch_workspace_.emplace_back(data, std::move(tensor));
  return data;
}

void PythonHost::release_workspace(void* block) noexcept {
  if (!uses_torch_workspace()) return Host::release_workspace(block);
  lock();
  std::erase_if(torch_workspace_, [&](const auto& held) { return held.first == block; });
}

void PythonHost::raise_torch_out_of_memory(std::string_view message) {
  const nb::object type = nb::module_::import_("tegula._torch_errors").attr("OutOfMemoryError");
  PyErr_SetObject(type.ptr(), from_text(message).ptr());
  throw nb::python_error();
}

void PythonHost::finish(std::span<const ir::Result> results) {
  lock();
  for (const ir::Result& result : results) {
    if (result.packed_dtype != float4_e2m1) continue;
    PyObject*& output = outputs_[result.position];
    if (leaves_.framework() == Framework::DLPack) mark_as_float4(output);
    if (is_torch(leaves_.framework()))
      Py_DECREF(std::exchange(output, torch::as_float4(output).release().ptr()));
  }
  leaves_.hand_back(stream());
  if (leaves_.framework() != Framework::DLPack) return;
  // Only now, so that the library's stream waits for the kernels.
  for (size_t i = 0; i < leaves_.arguments().arrays.size(); ++i) {
    if (!nb::hasattr(leaves_.array(i), "__array_namespace__")) continue;
    const nb::object convert =
        nb::getattr(leaves_.array(i).attr("__array_namespace__")(), "from_dlpack", nb::none());
    if (convert.is_none()) continue;
    for (PyObject*& output : outputs_.span()) {
      if (output == nullptr) continue;
      nb::object converted = convert_device_array(output, convert);
      Py_DECREF(std::exchange(output, converted.release().ptr()));
    }
    return;
  }
}

nb::object PythonHost::result(const ir::Result& result, const int64_t* symbols) const {
  if (result.kind == ir::Result::Kind::Scalar)
    return number_to_python(result.scalar_kind, ir::evaluate(result.value, symbols));
  return nb::borrow(result.kind == ir::Result::Kind::Output ? nb::handle(outputs_[result.position])
                                                            : leaves_.array(result.position));
}

nb::object PythonHost::new_array(DType dtype, const Extents& extents, void*& data) const {
  const Device device = stream().device;
  switch (leaves_.framework()) {
    case Framework::Torch:
    case Framework::TorchDevice:
      return torch::new_tensor(leaves_.framework(), device, dtype, extents,
                               model_for(dtype, extents), data);
    case Framework::CuPy: return cupy::new_array(device, dtype, extents, data);
    case Framework::DLPack: return new_device_array(device, dtype, extents, data);
    default: return numpy::new_array(dtype, extents, data);
  }
}

nb::handle PythonHost::model_for(DType dtype, const Extents& extents) const {
  const std::span<const ir::ArrayView> arrays = leaves_.arguments().arrays;
  const auto strides = extents.strides();
  for (size_t i = 0; i < arrays.size(); ++i) {
    const ir::ArrayView& array = arrays[i];
    bool same = !array.packing.is_packed() && array.dtype == dtype && !array.read_only &&
                static_cast<size_t>(array.rank) == extents.shape.size();
    for (int dim = 0; same && dim < array.rank; ++dim)
      same = array.shape[dim] == extents.shape[dim] && array.strides[dim] == strides[dim];
    if (same) return leaves_.array(i);
  }
  return {};
}

}  // namespace tegula::python
