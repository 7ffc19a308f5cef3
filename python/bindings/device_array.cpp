// tg.DeviceArray: an output in GPU memory, for callers whose library Tegula does not know.
#include "arrays.h"
#include "cuda/device.h"
#include "dlpack.h"
#include "runtime/arrays.h"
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
nb::object capsule_of(const Array& shared, bool changes_stream) {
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
                           .device_type = dlpack::kCuda,
                           .device_id = array.device.cuda_index,
                           .rank = static_cast<int32_t>(array.shape.size()),
                           .type = dlpack::type_of(array.dtype),
                           .shape = array.shape.data(),
                           .strides = array.strides.data()};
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

nb::object export_array(const DeviceArray& self, nb::handle stream, nb::handle max_version,
                        nb::handle device, nb::handle copy) {
  if (copy.ptr() == Py_True || (!device.is_none() && !device.equal(device_of(self))))
    throw nb::buffer_error("a tg.DeviceArray can only be shared where it is, not copied");
  const intptr_t consumer = stream.is_none() ? dlpack::kLegacyStream : nb::cast<intptr_t>(stream);
  if (consumer > dlpack::kLegacyStream)
    cuda::Event({self.array.device}).precede(reinterpret_cast<void*>(consumer));
  const bool changes_stream = consumer != 0 && consumer != dlpack::kLegacyStream;
  return !max_version.is_none() && nb::cast<int>(max_version[0]) >= 1
             ? capsule_of<dlpack::Versioned>(self.array, changes_stream)
             : capsule_of<dlpack::Managed>(self.array, changes_stream);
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

bool is_device_array(nb::handle object) { return nb::isinstance<DeviceArray>(object); }

nb::object device_view_within(nb::handle base, Array part) {
  part.owner = nb::cast<const DeviceArray&>(base).array.owner;
  return nb::cast(DeviceArray{std::move(part)});
}

void mark_as_float4(nb::handle device_array) {
  nb::cast<DeviceArray&>(device_array).array.dtype = float4_e2m1;
}

void bind_device_array(nb::module_& module) {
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
