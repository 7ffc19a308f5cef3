#include <algorithm>
#include <array>
#include <bit>

#include "arrays.h"
#include "resources/allocator.h"
#include "support/float_environment.h"

namespace tegula::python {
namespace {

/// The start of NumPy's array object, which is part of its stable ABI. Reading it directly also
/// serves ml_dtypes arrays, which neither DLPack nor the buffer protocol can export.
struct ArrayObject {
  PyObject base;
  char* data;
  int rank;
  Py_ssize_t* shape;
  Py_ssize_t* byte_strides;
  PyObject* owner;
  PyObject* dtype;
  int flags;
};

constexpr int kWritable = 0x0400;

struct NumPy {
  nb::handle module = forever(nb::module_::import_("numpy"));
  PyTypeObject* array_type = type("ndarray");
  PyTypeObject* scalar_type = type("generic");
  std::array<nb::handle, kDTypeCount> dtypes;

  // Slots 94 and 282 of the C API's table, in NumPy 1 and 2 alike.
  PyObject* (*new_from_descr)(PyTypeObject*, PyObject*, int, const Py_ssize_t*, const Py_ssize_t*,
                              void*, int, PyObject*);
  int (*set_base_object)(PyObject*, PyObject*);

  NumPy() {
    nb::module_::import_("ml_dtypes");  // gives NumPy names such as "bfloat16"
    for (int i = 0; i < kDTypeCount; ++i) {
      dtypes.at(i) = forever(module.attr("dtype")(numpy_name(static_cast<DType>(i)).c_str()));
    }
    const bool is_version_1 = to_text(module.attr("__version__")).starts_with("1.");
    const nb::object capsule = nb::module_::import_(is_version_1 ? "numpy.core._multiarray_umath"
                                                                 : "numpy._core._multiarray_umath")
                                   .attr("_ARRAY_API");
    void** table = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
    if (table == nullptr) throw nb::python_error();
    new_from_descr = reinterpret_cast<decltype(new_from_descr)>(table[94]);
    set_base_object = reinterpret_cast<decltype(set_base_object)>(table[282]);
  }

  PyTypeObject* type(const char* name) const {
    return reinterpret_cast<PyTypeObject*>(forever(module.attr(name)).ptr());
  }
};

/// Set when the module loads. A static local could deadlock: importing releases Python's lock.
const NumPy* api = nullptr;

/// False if the array must be converted first.
bool describe(const ArrayObject& array, ir::ArrayView& view) {
  // Most arrays have the dtype of the one before. Python's lock guards this.
  static size_t last = 0;
  if (api->dtypes[last].ptr() != array.dtype) {
    const auto* const found = std::ranges::find(api->dtypes, array.dtype, &nb::handle::ptr);
    if (found == api->dtypes.end()) return false;
    last = found - api->dtypes.begin();
  }
  view.dtype = static_cast<DType>(last);
  view.data = array.data;
  view.rank = array.rank;
  view.device = {};
  view.read_only = (array.flags & kWritable) == 0;
  const int shift = std::countr_zero(static_cast<unsigned>(itemsize(view.dtype)));
  for (int dim = 0; dim < array.rank; ++dim) {
    view.shape[dim] = array.shape[dim];
    view.strides[dim] = array.byte_strides[dim] >> shift;
    if (view.strides[dim] << shift != array.byte_strides[dim] && array.shape[dim] > 1) return false;
  }
  return true;
}

const ArrayObject& fields_of(nb::handle array) {
  return *reinterpret_cast<const ArrayObject*>(array.ptr());
}

/// `strides` are in bytes, or null for a contiguous array.
nb::object array_over(nb::object owner, DType dtype, std::span<const int64_t> shape,
                      const int64_t* strides, void* data, int flags) {
  static_assert(std::is_same_v<Py_ssize_t, int64_t>);
  // Both calls take over the reference that they are given.
  nb::object array = checked(api->new_from_descr(
      api->array_type, api->dtypes[static_cast<size_t>(dtype)].inc_ref().ptr(),
      static_cast<int>(shape.size()), shape.data(), strides, data, flags, nullptr));
  if (api->set_base_object(array.ptr(), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

}  // namespace

nb::object numpy_scalar_value(nb::handle object) {
  if (!PyObject_TypeCheck(object.ptr(), api->scalar_type) || !dtype_from(object.attr("dtype")))
    return {};
  const DefaultFloatEnvironment keeps_subnormals;
  return object.attr("item")();
}

Array array_of(const ir::ArrayView& view) {
  return {.data = view.data,
          .dtype = view.dtype,
          .shape = {view.shape.begin(), view.shape.begin() + view.rank},
          .strides = {view.strides.begin(), view.strides.begin() + view.rank},
          .read_only = view.read_only,
          .device = view.device};
}

bool is_array(nb::handle object) {
  return numpy::is_array(object) || torch::is_tensor(object) ||
         (!PyType_Check(object.ptr()) && !PyObject_TypeCheck(object.ptr(), api->scalar_type) &&
          nb::hasattr(object, "__dlpack__"));
}

void import_array(nb::handle object, Imported& imported) {
  if (numpy::is_array(object)) return numpy::import_array(object, imported);
  if (torch::is_tensor(object)) return torch::import_tensor(object, imported);
  try {
    dlpack::import_array(object, imported);
  } catch (const nb::python_error& error) {
    fail(ErrorKind::Type, "is a ", class_name(object),
         " that cannot be read through DLPack: ", to_text(error.value()));
  }
  if (imported.view.device.is_cuda()) return;
  imported.framework = Framework::NumPy;
  if (!imported.view.packing.is_packed())
    imported.copy = numpy::view_within(imported.copy, array_of(imported.view));
}

namespace numpy {

void load() { api = new NumPy(); }

bool is_array(nb::handle object) { return PyObject_TypeCheck(object.ptr(), api->array_type); }

void import_array(nb::handle object, Imported& imported) {
  imported.framework = Framework::NumPy;
  if (fields_of(object).rank > ir::kMaxRank) {
    fail(ErrorKind::Value, "has ", fields_of(object).rank, " dims; the limit is ", ir::kMaxRank);
  }
  if (Py_TYPE(object.ptr()) != api->array_type &&
      nb::isinstance(object, api->module.attr("ma").attr("MaskedArray"))) {
    fail(ErrorKind::Type,
         "is a masked array, whose mask would be ignored. Pass its filled() values");
  }
  if (describe(fields_of(object), imported.view)) return;

  const nb::object given = object.attr("dtype");
  const std::optional<DType> dtype = dtype_from(given);
  if (!dtype)
    fail(ErrorKind::Type, "has dtype ", to_text(given), ", which Tegula does not support");
  const nb::handle native = api->dtypes.at(static_cast<size_t>(*dtype));
  // An equal dtype may be another object, as `longlong` is beside `int64`.
  if (given.equal(native)) {
    imported.copy = api->module.attr("asarray")(object).attr("view")(native);
    if (describe(fields_of(imported.copy), imported.view)) return;
  }
  // Swapped bytes, or strides that are not whole elements.
  imported.copy =
      api->module.attr("array")(object, nb::arg("order") = "C", nb::arg("dtype") = native)
          .attr("view")(native);
  ensure(describe(fields_of(imported.copy), imported.view), "NumPy's copy cannot be described");
  imported.view.read_only = true;
}

nb::object new_array(DType dtype, const Extents& extents, void*& data) {
  data = allocate_host(byte_count(dtype, extents.shape));
  PyObject* capsule = PyCapsule_New(
      data, nullptr, [](PyObject* self) { release_host(PyCapsule_GetPointer(self, nullptr)); });
  if (capsule == nullptr) release_host(data);
  nb::object owner = checked(capsule);
  if (extents.order.empty())
    return array_over(std::move(owner), dtype, extents.shape, nullptr, data, kWritable);
  auto strides = extents.strides();
  for (int64_t& stride : strides) stride *= itemsize(dtype);
  return array_over(std::move(owner), dtype, extents.shape, strides.data(), data, kWritable);
}

nb::object view_within(nb::handle base, const Array& part) {
  std::vector<int64_t> strides = part.strides;
  for (int64_t& stride : strides) stride *= itemsize(part.dtype);
  return array_over(nb::borrow(base), part.dtype, part.shape, strides.data(), part.data,
                    part.read_only ? 0 : kWritable);
}

}  // namespace numpy
}  // namespace tegula::python
