// tg.DeviceArray: an output in GPU memory, for callers whose library Tegula does not know.
#include "arrays.h"
#include "cuda/device.h"
#include "cuda/gpu.h"
#include "runtime/arrays.h"
#include "runtime/devices.h"
#include "support/lasting.h"
#include "tegula/runtime.h"

namespace tegula::python {
namespace {

/// Written on the legacy default stream. As in DLPack, the shape of float4_e2m1
/// counts pairs, and the dtypes that DLPack lacks are uint8.
struct DeviceArray {
  Array array;
};

/// Memory that consumers on other streams have given back. They do so as soon as their last use is
/// queued, on a stream that they need not have named, so only a wait for the whole GPU clears it.
struct Returned {
  std::vector<std::shared_ptr<void>> blocks;
  double bytes = 0;

  auto take() {
    bytes = 0;
    return std::exchange(blocks, {});
  }
};
/// Up to this much is not worth that wait.
constexpr double kMostReturnedBytes = 64 << 20;

template <typename Contents>
nb::object capsule_of(const Array& shared, bool changes_stream, [[maybe_unused]] bool is_copy) {
  struct Export {
    Array array;
    bool may_be_in_use;
    Contents contents = {};

    ~Export() {
      if (!may_be_in_use) return;
      const Lasting<Returned> returned;
      returned->bytes += static_cast<double>(array.numel()) * itemsize(array.dtype);
      returned->blocks.push_back(std::move(array.owner));
    }
  };
  // Holding no Python object, it can be deleted from any thread.
  auto* made = new Export{shared, changes_stream};
  const Array& array = made->array;
  made->contents.tensor = {.data = array.data,
                           .device_type = array.device.is_cuda() ? dlpack::kCuda : dlpack::kCpu,
                           .device_id = std::max(array.device.cuda_index, 0),
                           .rank = static_cast<int32_t>(array.shape.size()),
                           .type = dlpack::type_of(array.dtype),
                           .shape = array.shape.data(),
                           .strides = array.strides.data()};
  if constexpr (std::is_same_v<Contents, dlpack::Versioned>)
    made->contents.flags = is_copy ? Contents::kCopied : 0;
  made->contents.context = made;
  made->contents.deleter = [](Contents* self) { delete static_cast<Export*>(self->context); };
  PyObject* capsule = PyCapsule_New(&made->contents, Contents::kCapsuleName, [](PyObject* self) {
    // A consumer renames the capsule when it takes over.
    if (PyCapsule_IsValid(self, Contents::kCapsuleName) == 0) return;
    auto* contents = static_cast<Contents*>(PyCapsule_GetPointer(self, Contents::kCapsuleName));
    static_cast<Export*>(contents->context)->may_be_in_use = false;
    contents->deleter(contents);
  });
  if (capsule == nullptr) delete made;
  return checked(capsule);
}

nb::object device_of(const DeviceArray& self) {
  return nb::make_tuple(static_cast<int>(dlpack::kCuda), self.array.device.cuda_index);
}

/// With the same strides, on the legacy stream. One of the two devices is a GPU.
Array copied(Array array, Device device) {
  const ir::ArrayView view = view_of(Array{
      array.data, itemsize(array.dtype) == 1 ? uint8 : array.dtype, array.shape, array.strides});
  const auto [low, high] = view.byte_range();
  const size_t bytes = view.is_empty() ? 0 : high - low;
  std::shared_ptr<void> memory = allocate_shared({device}, bytes);
  const nb::gil_scoped_release unlocked;
  copy_bytes({device.is_cuda() ? device : array.device}, memory.get(), low, bytes);
  array.data = static_cast<char*>(memory.get()) + (array.data_as<char>() - low);
  array.owner = std::move(memory);
  array.device = device;
  array.read_only = false;
  return array;
}

nb::object export_array(const DeviceArray& self, nb::handle stream, nb::handle max_version,
                        nb::handle device, nb::handle copy) {
  const bool moves = !device.is_none() && !device.equal(device_of(self));
  if (moves && (copy.ptr() == Py_False || !device.equal(nb::make_tuple(int{dlpack::kCpu}, 0))))
    throw nb::buffer_error("a tg.DeviceArray can be shared where it is, or copied to the CPU");
  const bool is_copy = moves || copy.ptr() == Py_True;
  const Array array =
      is_copy ? copied(self.array, moves ? Device() : self.array.device) : self.array;
  const intptr_t consumer =
      moves || stream.is_none() ? dlpack::kLegacyStream : nb::cast<intptr_t>(stream);
  if (consumer > dlpack::kLegacyStream)
    cuda::Event({array.device}).precede(reinterpret_cast<void*>(consumer));
  const bool changes_stream = consumer != 0 && consumer != dlpack::kLegacyStream;
  return !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1
             ? capsule_of<dlpack::Versioned>(array, changes_stream, is_copy)
             : capsule_of<dlpack::Managed>(array, changes_stream, is_copy);
}

nb::object to_gpu(nb::handle array, int index) {
  Imported imported;
  import_array(array, imported);
  return nb::cast(DeviceArray{copied(array_of(imported.view), Device::cuda(index))});
}

nb::object to_numpy(const DeviceArray& self) {
  const Array array = copied(self.array, Device());
  return numpy::view_within(nb::cast(DeviceArray{array}), array);
}

}  // namespace

void synchronize_and_release() {
  const auto blocks = Lasting<Returned>()->take();
  {
    const nb::gil_scoped_release unlocked;
    synchronize();
  }
  dlpack::drop_finished();
}

nb::object new_device_array(Device device, DType dtype, const Extents& extents, void*& data) {
  if (Lasting<Returned>()->bytes > kMostReturnedBytes) synchronize_and_release();
  Array array =
      allocate_array({device}, ir::bit_width(dtype) == 4 || dtype == hifloat8 ? uint8 : dtype,
                     extents.shape, extents.order);
  array.strides = strides_of(array);
  data = array.data;
  return nb::cast(DeviceArray{std::move(array)});
}

nb::object convert_device_array(nb::handle device_array, nb::handle from_dlpack) {
  nb::object converted = from_dlpack(device_array);
  const auto& own = nb::cast<const DeviceArray&>(device_array);
  const std::optional<DType> dtype = dtype_from(nb::getattr(converted, "dtype", nb::none()));
  if (!dtype || itemsize(*dtype) >= itemsize(own.array.dtype)) return converted;
  // As JAX does with 64 bits, unless it is told otherwise.
  const nb::object values = to_numpy(own);
  const nb::object narrow = values.attr("astype")(converted.attr("dtype"));
  const nb::object are_equal = nb::module_::import_("numpy").attr("array_equal")(
      values, narrow, nb::arg("equal_nan") = true);
  if (nb::cast<bool>(are_equal)) return converted;
  fail(ErrorKind::Overflow, "a result is ", own.array.dtype, ", but its library makes that ",
       *dtype, ", which changes its values. Cast it yourself, or in JAX turn on jax_enable_x64");
}

bool is_device_array(nb::handle object) { return nb::isinstance<DeviceArray>(object); }

nb::object device_view_within(nb::handle base, Array part) {
  part.owner = nb::cast<const DeviceArray&>(base).array.owner;
  return nb::cast(DeviceArray{std::move(part)});
}

void mark_as_float4(nb::handle device_array) {
  nb::cast<DeviceArray&>(device_array).array.dtype = float4_e2m1;
}

void bind_device_array(nb::module_& module) {
  module.def("to_gpu", to_gpu);
  module.def("to_numpy", to_numpy);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(dlpack::stop_dropping));
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "A result in GPU memory, when the arguments' library has no "
                          "`__array_namespace__`. Pass it to that library's `from_dlpack`, or back "
                          "to Tegula.")
      .def_prop_ro("shape", [](const DeviceArray& self) { return tuple_of(self.array.shape); })
      .def_prop_ro(
          "dtype",
          [](const DeviceArray& self) { return nb::borrow(dtype_object(self.array.dtype)); })
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", export_array, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("max_version") = nb::none(), nb::arg("dl_device") = nb::none(),
           nb::arg("copy") = nb::none())
      .def("__repr__", [](const DeviceArray& self) {
        const Array& array = self.array;
        return from_text(
            text("<tegula ", array.dtype, "[", join(array.shape), "] on ", array.device, ">"));
      });
}

}  // namespace tegula::python
