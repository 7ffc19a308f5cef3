#include <array>

#include "python.h"

namespace tegula::python {
namespace {

struct PythonDType {
  DType value;
  std::optional<Py_hash_t> hash = {};
};

std::array<nb::handle, kDTypeCount> dtype_objects;

std::optional<DType> dtype_named(std::string_view name) {
  if (name == "float4_e2m1fn_x2") return float4_e2m1;
  for (int i = 0; i < kDTypeCount; ++i) {
    if (numpy_name(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

/// Equal objects must hash alike, but NumPy's and PyTorch's dtypes do not. So ours follows
/// PyTorch's if that is loaded by now, and a lookup that would miss the other kind is refused.
Py_hash_t hash_of(PythonDType& dtype) {
  if (!dtype.hash) {
    const nb::handle torch = loaded_module("torch");
    const std::string name = numpy_name(dtype.value);
    const char* torch_name = dtype.value == float4_e2m1 ? "float4_e2m1fn_x2" : name.c_str();
    const nb::object twin =
        torch.is_valid() ? nb::getattr(torch, torch_name, nb::none()) : nb::none();
    dtype.hash =
        nb::hash(twin.is_none() ? nb::module_::import_("numpy").attr("dtype")(name.c_str()) : twin);
  }
  if (Trace::is_active()) {
    nb::module_::import_("tegula._dtypes")
        .attr("refuse_missed_key")(dtype_object(dtype.value), *dtype.hash);
  }
  return *dtype.hash;
}

/// As `dtype_from`, and also "float32" or `float`, which NumPy's dtypes equal.
std::optional<DType> dtype_like(nb::handle object) {
  if (const std::optional<DType> dtype = dtype_from(object)) return dtype;
  if (!PyUnicode_Check(object.ptr()) && !PyType_Check(object.ptr())) return std::nullopt;
  try {
    return dtype_from(nb::module_::import_("numpy").attr("dtype")(object));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    return std::nullopt;
  }
}

}  // namespace

std::string numpy_name(DType dtype) {
  switch (dtype) {
    case float8_e8m0: return "float8_e8m0fnu";
    case float4_e2m1: return "float4_e2m1fn";
    case hifloat8: return "uint8";
    default: return to_string(dtype);
  }
}

nb::handle dtype_object(DType dtype) { return dtype_objects.at(static_cast<size_t>(dtype)); }

std::optional<DType> dtype_from(nb::handle object) {
  if (nb::isinstance<PythonDType>(object)) return nb::cast<PythonDType>(object).value;
  if (class_name(object) == "torch.dtype")
    return dtype_named(to_text(object).substr(std::string_view("torch.").size()));
  const nb::object numpy = nb::module_::import_("numpy");
  const bool is_scalar_type =
      PyType_Check(object.ptr()) &&
      PyObject_IsSubclass(object.ptr(), nb::object(numpy.attr("generic")).ptr()) == 1;
  if (is_scalar_type) {
    if (const std::optional<DType> dtype = dtype_named(to_text(object.attr("__name__"))))
      return dtype;
  }
  if (nb::isinstance(object, numpy.attr("dtype"))) return dtype_named(to_text(object.attr("name")));
  return std::nullopt;
}

void bind_dtypes(nb::module_& module) {
  nb::class_<PythonDType>(
      module, "DType",
      "An element type, such as `tg.float32`. It equals NumPy's and PyTorch's of the same name.")
      .def_prop_ro("name", [](const PythonDType& self) { return from_text(to_string(self.value)); })
      .def_prop_ro(
          "itemsize", [](const PythonDType& self) { return itemsize(self.value); },
          "Bytes per element, rounded up.")
      .def_prop_ro("is_floating_point",
                   [](const PythonDType& self) { return is_float(self.value); })
      .def("__repr__",
           [](const PythonDType& self) { return from_text(text("tegula.", self.value)); })
      .def("__reduce__", [](const PythonDType& self) { return from_text(to_string(self.value)); })
      .def("__hash__", hash_of)
      .def(
          "__eq__",
          [](const PythonDType& self, nb::handle other) { return dtype_like(other) == self.value; },
          nb::arg().none());
  module.def(
      "is_dtype", [](nb::handle object) { return dtype_from(object).has_value(); },
      nb::arg().none());
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    dtype_objects.at(i) = forever(nb::cast(PythonDType{dtype}));
    module.attr(to_string(dtype).c_str()) = dtype_objects.at(i);
  }
}

}  // namespace tegula::python
