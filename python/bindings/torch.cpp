#include <array>

#include "arrays.h"
#include "dlpack.h"

namespace tegula::python::torch {
namespace {

struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_api;
  const void* allocate;
  const void* managed_from_object;
  const void* managed_to_object;
  /// Far cheaper than `__dlpack__`: no capsule, no allocation, no Python frame.
  int (*view_object)(void* object, dlpack::Tensor* out);
  int (*current_work_stream)(int32_t device_type, int32_t device_id, void** stream);
};

nb::handle interned(const char* name) { return forever(checked(PyUnicode_InternFromString(name))); }

struct Torch {
  explicit Torch(nb::handle loaded) : module(loaded.inc_ref()) {
    for (int i = 0; i < kDTypeCount; ++i) {
      const auto dtype = static_cast<DType>(i);
      dtypes.at(i) =
          forever(module.attr(numpy_name(ir::bit_width(dtype) == 4 ? uint8 : dtype).c_str()));
    }
    const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
      exchange = static_cast<const ExchangeApi*>(
          PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    }
  }

  nb::handle module;
  nb::handle tensor_type = forever(module.attr("Tensor"));
  nb::handle empty = forever(module.attr("empty"));
  nb::handle empty_like = forever(module.attr("empty_like"));
  nb::handle is_grad_enabled = forever(module.attr("is_grad_enabled"));
  nb::handle increment_version =
      forever(module.attr("autograd").attr("graph").attr("increment_version"));
  nb::handle forward_ad = forever(module.attr("autograd").attr("forward_ad"));
  nb::handle device = forever(module.attr("device"));
  nb::handle cpu = forever(device("cpu"));
  nb::handle requires_grad = interned("requires_grad");
  nb::handle current_level = interned("_current_level");
  nb::handle is_neg = interned("is_neg");
  nb::handle storage_offset = interned("storage_offset");
  nb::handle empty_keywords =
      forever(nb::make_tuple(interned("size"), interned("dtype"), interned("device")));
  std::array<nb::handle, kDTypeCount> dtypes;
  const ExchangeApi* exchange = nullptr;
};

/// Null until the user has imported PyTorch and passed one of its tensors.
const Torch* api = nullptr;

dlpack::Tensor view_of(nb::handle tensor) {
  if (api->exchange == nullptr || api->exchange->major_version != 1) {
    fail(ErrorKind::Type, "is a tensor of PyTorch ", to_text(api->module.attr("__version__")),
         "; Tegula needs 2.11 or later");
  }
  dlpack::Tensor view{};
  if (api->exchange->view_object(tensor.ptr(), &view) != 0) {
    const nb::python_error error;
    const std::string why = to_text(error.value());
    fail(ErrorKind::Type,
         "is not a dense tensor in CPU or GPU memory: ", why.substr(0, why.find('\n')));
  }
  return view;
}

bool has_tangent(nb::handle tensor) {
  const nb::object level = nb::getattr(api->forward_ad, api->current_level);
  return PyLong_AsLong(level.ptr()) >= 0 &&
         !api->forward_ad.attr("unpack_dual")(tensor).attr("tangent").is_none();
}

/// The address of a view into null storage is just its offset. Real memory is rarely that low, so
/// most calls need not ask.
bool has_no_storage(nb::handle tensor, const ir::ArrayView& view) {
  const auto address = reinterpret_cast<uintptr_t>(view.data);
  if (address >= uintptr_t{1} << 42) return false;
  const nb::object offset =
      checked(PyObject_CallMethodNoArgs(tensor.ptr(), api->storage_offset.ptr()));
  return address == 0 || address == nb::cast<uintptr_t>(offset) * itemsize(view.dtype);
}

/// The CPU's allocator has no error type of its own.
bool is_out_of_memory(const nb::python_error& error) {
  return error.matches(api->module.attr("OutOfMemoryError")) ||
         to_text(error.value()).find("DefaultCPUAllocator: ") != std::string::npos;
}

}  // namespace

bool is_tensor(nb::handle object) {
  if (api == nullptr) {
    const nb::handle loaded = loaded_module("torch");
    if (!loaded.is_valid() || !nb::hasattr(loaded, "Tensor") ||
        !nb::isinstance(object, loaded.attr("Tensor")))
      return false;
    api = new Torch(loaded);
  }
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(api->tensor_type.ptr()));
}

void import_tensor(nb::handle object, Imported& imported) {
  imported.framework = Framework::Torch;
  imported.needs_gradients =
      checked(PyObject_GetAttr(object.ptr(), api->requires_grad.ptr())).ptr() == Py_True &&
      api->is_grad_enabled().ptr() == Py_True;
  if (imported.needs_gradients) return;
  if (has_tangent(object)) {
    fail(ErrorKind::Value,
         "has a tangent, but Tegula does not support forward-mode differentiation. detach() it");
  }
  // DLPack has no field for PyTorch's lazy negation.
  const bool is_negated =
      checked(PyObject_CallMethodNoArgs(object.ptr(), api->is_neg.ptr())).ptr() == Py_True;
  if (is_negated) imported.copy = object.attr("resolve_neg")();

  dlpack::describe(view_of(is_negated ? imported.copy : object), object, imported.view);
  imported.view.read_only = is_negated;
  if (!imported.view.is_empty() &&
      has_no_storage(is_negated ? imported.copy : object, imported.view)) {
    fail(ErrorKind::Value, "has no data: its storage is fake or was freed");
  }
}

nb::object new_tensor(Device device, DType dtype, std::span<const int64_t> shape, nb::handle model,
                      void*& data) {
  PyObject* made = nullptr;
  // `empty_like` has less to parse, but would make another of a subclass.
  if (model.is_valid() && model.type().is(api->tensor_type)) {
    made = PyObject_CallOneArg(api->empty_like.ptr(), model.ptr());
  } else {
    const nb::object sizes = tuple_of(shape);
    const nb::object place =
        device.is_cuda() ? api->device("cuda", device.cuda_index) : nb::borrow(api->cpu);
    const std::array arguments = {sizes.ptr(), api->dtypes[static_cast<size_t>(dtype)].ptr(),
                                  place.ptr()};
    // By keyword, the sizes are parsed in two thirds of the time.
    made = PyObject_Vectorcall(api->empty.ptr(), arguments.data(), 0, api->empty_keywords.ptr());
  }
  if (made == nullptr) {
    nb::python_error error;
    if (!is_out_of_memory(error)) throw std::move(error);
    fail(ErrorKind::Memory, "PyTorch cannot allocate ", dtype, "[", join(shape),
         "]: ", to_text(error.value()));
  }
  nb::object tensor = nb::steal(made);
  const dlpack::Tensor view = view_of(tensor);
  data = static_cast<char*>(view.data) + view.byte_offset;
  if (view.data == nullptr && byte_count(dtype, shape) > 0) {
    fail(ErrorKind::Value, "PyTorch made an output without memory, as under a fake-tensor mode");
  }
  return tensor;
}

void* current_stream(Device device) {
  void* stream = nullptr;
  if (api->exchange->current_work_stream(dlpack::kCuda, device.cuda_index, &stream) != 0)
    throw nb::python_error();
  return stream;
}

nb::object as_float4(nb::handle bytes) {
  return bytes.attr("view")(api->module.attr("float4_e2m1fn_x2"));
}

void note_write(nb::handle tensor) { api->increment_version(tensor); }

}  // namespace tegula::python::torch
