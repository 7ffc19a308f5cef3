#include <array>

#include "../tegula/torch/device/shim/tensor_api.h"
#include "arrays.h"
#include "dlpack.h"
#include "places.h"

namespace tegula::python::torch {
namespace {

using dlpack::ExchangeApi;

nb::handle interned(const char* name) { return forever(python::interned(name)); }

struct Torch {
  explicit Torch(nb::handle loaded) : module(loaded.inc_ref()) {
    for (int i = 0; i < kDTypeCount; ++i) {
      const auto dtype = static_cast<DType>(i);
      dtypes.at(i) =
          forever(module.attr(numpy_name(ir::bit_width(dtype) == 4 ? uint8 : dtype).c_str()));
    }
    for (size_t rank = 0; rank <= ir::kMaxRank; ++rank) {
      const std::vector<int64_t> zeros(rank);
      empty_arguments.at(rank) =
          forever(nb::make_tuple(tuple_of(zeros), tuple_of(zeros), nb::none()));
    }
    const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
    if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
      exchange = static_cast<const ExchangeApi*>(
          PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    }
  }

  nb::handle module;
  nb::handle tensor_type = forever(module.attr("Tensor"));
  /// What Inductor's code allocates with. It passes over the dispatcher, and so takes half the
  /// time.
  nb::handle empty_strided_cpu =
      forever(module.attr("_C").attr("_dynamo").attr("guards").attr("_empty_strided_cpu"));
  nb::handle empty_strided = forever(module.attr("empty_strided"));
  /// Its sizes, strides and dtype, by rank. It reads them at once and keeps none, so each call
  /// refills the same tuples, under Python's lock.
  std::array<nb::handle, ir::kMaxRank + 1> empty_arguments;
  /// Descriptors, since looking a name up on each tensor costs as much as the answer.
  nb::handle requires_grad = forever(tensor_type.attr("requires_grad"));
  nb::handle is_neg = forever(tensor_type.attr("is_neg"));
  nb::handle data_ptr = forever(tensor_type.attr("data_ptr"));
  nb::handle empty_like = forever(module.attr("empty_like"));
  nb::handle is_grad_enabled = forever(module.attr("is_grad_enabled"));
  nb::handle increment_version =
      forever(module.attr("autograd").attr("graph").attr("increment_version"));
  nb::handle forward_ad = forever(module.attr("autograd").attr("forward_ad"));
  nb::handle forward_ad_globals = forever(forward_ad.attr("__dict__"));
  nb::handle device = forever(module.attr("device"));
  nb::handle native = forever(module.attr("_C"));
  nb::handle parameter_type = forever(module.attr("nn").attr("Parameter"));
  nb::handle is_wrapped = forever(native.attr("_functorch").attr("is_functorch_wrapped_tensor"));
  /// Null where PyTorch no longer has `torch.jit.trace`.
  nb::handle is_jit_tracing =
      nb::hasattr(module.attr("jit"), "trace") ? forever(native.attr("_is_tracing")) : nb::handle();
  nb::handle proxy_module = interned("torch.fx.experimental.proxy_tensor");
  nb::handle proxy_tracer = interned("_CURRENT_MAKE_FX_TRACER");
  nb::handle raw_stream = interned("_cuda_getCurrentRawStream");
  nb::handle current_level = interned("_current_level");
  nb::handle storage_offset = interned("storage_offset");
  nb::handle strided_keywords = forever(
      nb::make_tuple(interned("size"), interned("dtype"), interned("device"), interned("stride")));
  std::array<nb::handle, kDTypeCount> dtypes;
  const ExchangeApi* exchange = nullptr;
};

/// Null until the user has imported PyTorch and passed one of its tensors.
const Torch* api = nullptr;
/// Null until the "tegula" device is imported.
const device::TensorApi* device_api = nullptr;

/// Nothing for a wrapper of `torch.func`.
std::optional<dlpack::Tensor> view_of(nb::handle tensor) {
  if (api->exchange == nullptr || api->exchange->major_version != 1) {
    fail(ErrorKind::Type, "is a tensor of PyTorch ", to_text(api->module.attr("__version__")),
         "; Tegula needs 2.11 or later");
  }
  dlpack::Tensor view{};
  if (api->exchange->view_object(tensor.ptr(), &view) != 0) {
    const nb::python_error error;
    if (api->is_wrapped(tensor).ptr() == Py_True) return std::nullopt;
    const std::string why = to_text(error.value());
    fail(ErrorKind::Type,
         "is not a dense tensor in CPU or GPU memory: ", why.substr(0, why.find('\n')));
  }
  return view;
}

PyObject* call_method(nb::handle method, nb::handle tensor) {
  PyObject* const self = tensor.ptr();
  return PyObject_Vectorcall(method.ptr(), &self, 1, nullptr);
}

bool requires_grad(nb::handle tensor) {
  PyObject* const property = api->requires_grad.ptr();
  return checked(Py_TYPE(property)->tp_descr_get(property, tensor.ptr(), nullptr)).ptr() == Py_True;
}

bool is_traced(nb::handle tensor) {
  return !tensor.type().is(api->tensor_type) && !tensor.type().is(api->parameter_type) &&
         (derives_from(tensor, "FakeTensor") || derives_from(tensor, "FunctionalTensor"));
}

/// Whether `make_fx` is recording the ops on real tensors.
bool is_recorded() {
  const nb::handle module = PyDict_GetItem(PyImport_GetModuleDict(), api->proxy_module.ptr());
  if (!module.is_valid()) return false;
  const nb::handle tracer = PyDict_GetItem(PyModule_GetDict(module.ptr()), api->proxy_tracer.ptr());
  return tracer.is_valid() && !tracer.is_none() && !module.attr("get_proxy_mode")().is_none();
}

bool has_tangent(nb::handle tensor) {
  PyObject* const level =
      PyDict_GetItemWithError(api->forward_ad_globals.ptr(), api->current_level.ptr());
  return (level == nullptr || PyLong_AsLong(level) >= 0) &&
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

void replace_item(PyObject* tuple, size_t position, nb::object item) {
  PyObject* const old = PyTuple_GET_ITEM(tuple, position);
  PyTuple_SET_ITEM(tuple, position, item.release().ptr());
  Py_DECREF(old);
}

/// Both of these give null if PyTorch raises.
PyObject* empty_on_cpu(DType dtype, const Extents& extents) {
  const auto strides = extents.strides();
  PyObject* const arguments = api->empty_arguments[extents.shape.size()].ptr();
  for (size_t dim = 0; dim < extents.shape.size(); ++dim) {
    replace_item(PyTuple_GET_ITEM(arguments, 0), dim,
                 checked(PyLong_FromLongLong(extents.shape[dim])));
    replace_item(PyTuple_GET_ITEM(arguments, 1), dim, checked(PyLong_FromLongLong(strides[dim])));
  }
  replace_item(arguments, 2, nb::borrow(api->dtypes[static_cast<size_t>(dtype)]));
  return PyObject_Call(api->empty_strided_cpu.ptr(), arguments, nullptr);
}

PyObject* empty_on(const char* type, int index, DType dtype, const Extents& extents,
                   nb::handle model) {
  // `empty_like` has less to parse, but would make another of a subclass.
  if (model.is_valid() && model.type().is(api->tensor_type))
    return PyObject_CallOneArg(api->empty_like.ptr(), model.ptr());
  const auto strides = extents.strides();
  const nb::object sizes = tuple_of(extents.shape);
  const nb::object steps = tuple_of(std::span(strides).first(extents.shape.size()));
  const nb::object place = api->device(type, index);
  const std::array arguments = {sizes.ptr(), api->dtypes[static_cast<size_t>(dtype)].ptr(),
                                place.ptr(), steps.ptr()};
  // By keyword, the sizes are parsed in two thirds of the time.
  return PyObject_Vectorcall(api->empty_strided.ptr(), arguments.data(), 0,
                             api->strided_keywords.ptr());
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

bool is_stand_in(nb::handle tensor) {
  return is_traced(tensor) || api->is_wrapped(tensor).ptr() == Py_True;
}

void import_tensor(nb::handle object, Imported& imported) {
  imported.framework = Framework::Torch;
  imported.needs_torch =
      is_traced(object) || (!imported.ignores_gradients && requires_grad(object) &&
                            api->is_grad_enabled().ptr() == Py_True);
  imported.needs_torch = imported.needs_torch || is_recorded();
  if (imported.needs_torch) return;
  if (api->is_jit_tracing.is_valid() && api->is_jit_tracing().ptr() == Py_True) {
    fail(ErrorKind::Value,
         "is being traced by torch.jit.trace, which would take the results for constants. Use "
         "torch.export, or make the function a custom_op");
  }
  if (has_tangent(object)) {
    fail(ErrorKind::Value,
         "has a tangent, but Tegula does not support forward-mode differentiation. detach() it");
  }
  // DLPack has no field for PyTorch's lazy negation.
  const bool is_negated = checked(call_method(api->is_neg, object)).ptr() == Py_True;
  if (is_negated) imported.copy = object.attr("resolve_neg")();
  const auto seen = [&] { return imported.copy.is_valid() ? nb::handle(imported.copy) : object; };

  std::optional<dlpack::Tensor> view = view_of(seen());
  imported.needs_torch = !view;
  if (!view) return;
  if (view->device_type == dlpack::kExtension && device_api != nullptr) {
    imported.framework = Framework::TorchDevice;
    if (device_api->has_blocked_storage()) {
      const nb::object formats = api->module.attr("tegula");
      if (to_text(formats.attr("get_format")(seen())) != "nd") {
        imported.copy = formats.attr("format_cast")(seen(), "nd");
        view = view_of(imported.copy).value();
      }
    }
    view->device_type = device_api->uses_gpu() ? dlpack::kCuda : dlpack::kCpu;
  }
  dlpack::describe(*view, object, imported.view);
  imported.view.read_only = imported.copy.is_valid();
  if (!imported.view.is_empty() && has_no_storage(seen(), imported.view)) {
    fail(ErrorKind::Value, "has no data: its storage is fake or was freed");
  }
}

nb::object new_tensor(Framework framework, Device device, DType dtype, const Extents& extents,
                      nb::handle model, void*& data) {
  const std::span<const int64_t> shape = extents.shape;
  const bool is_tegula = framework == Framework::TorchDevice;
  const bool is_plain = !is_tegula && !device.is_cuda();
  PyObject* const made = is_plain ? empty_on_cpu(dtype, extents)
                                  : empty_on(is_tegula ? "tegula" : "cuda",
                                             std::max(device.cuda_index, 0), dtype, extents, model);
  if (made == nullptr) {
    nb::python_error error;
    if (!is_out_of_memory(error)) throw std::move(error);
    fail(ErrorKind::Memory, "PyTorch cannot allocate ", dtype, "[", join(shape),
         "]: ", to_text(error.value()));
  }
  nb::object tensor = nb::steal(made);
  if (is_plain) {
    // No mode can have made this one fake, and its address alone is quicker to get than its view.
    data = PyLong_AsVoidPtr(checked(call_method(api->data_ptr, tensor)).ptr());
    return tensor;
  }
  const dlpack::Tensor view = view_of(tensor).value_or(dlpack::Tensor());
  data = static_cast<char*>(view.data) + view.byte_offset;
  if (view.data == nullptr && byte_count(dtype, shape) > 0) {
    fail(ErrorKind::Value, "PyTorch made an output without memory, as under a fake-tensor mode");
  }
  return tensor;
}

void* current_stream(Device device) {
  // DLPack's own query gives null once another device has taken over `torch.accelerator`.
  const nb::object index = nb::int_(device.cuda_index);
  return PyLong_AsVoidPtr(
      checked(PyObject_CallMethodOneArg(api->native.ptr(), api->raw_stream.ptr(), index.ptr()))
          .ptr());
}

void take_device_tensors(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  device_api = reinterpret_cast<const device::TensorApi*>(address);
}

void* join_device_stream(Device device) {
  void* handle = nullptr;
  const nb::gil_scoped_release unlocked;
  if (const char* error = device_api->join_stream(std::max(device.cuda_index, 0), &handle))
    fail(ErrorKind::Device, error);
  return handle;
}

ProfiledWork profile_device_work(Device device) {
  return {device_api->begin_work(std::max(device.cuda_index, 0)), device_api->end_work};
}

nb::object as_float4(nb::handle bytes) {
  return bytes.attr("view")(api->module.attr("float4_e2m1fn_x2"));
}

void note_write(nb::handle tensor) { api->increment_version(tensor); }

}  // namespace tegula::python::torch
