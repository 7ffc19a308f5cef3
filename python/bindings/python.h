// Small things that all the bindings use.
#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <string>

#include "ops/trace.h"

namespace tegula::python {

namespace nb = nanobind;

/// Takes a new reference from the C API, where null means that an exception is set.
inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

/// A reference that is never dropped, for statics that would outlive the interpreter.
inline nb::handle forever(nb::object object) { return object.release(); }

/// Null unless the user has imported it.
inline nb::handle loaded_module(const char* name) {
  return PyDict_GetItemString(PyImport_GetModuleDict(), name);
}

inline std::string class_name(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }

inline nb::object tuple_of(std::span<const int64_t> sizes) {
  nb::object tuple = checked(PyTuple_New(static_cast<Py_ssize_t>(sizes.size())));
  for (size_t i = 0; i < sizes.size(); ++i)
    PyTuple_SET_ITEM(tuple.ptr(), i, checked(PyLong_FromLongLong(sizes[i])).release().ptr());
  return tuple;
}

/// Text crosses as file names do, so that any path survives.
std::string to_text(nb::handle object);
nb::object from_text(std::string_view text);
/// From a str, bytes or PathLike. An error names `operation`.
std::string path_of(nb::handle path, std::string_view operation);

/// `op` at the line that Python is running.
ir::Origin here(std::string op);

/// Raises the `tg.Error` that stands for a C++ exception.
void set_python_error(const std::exception_ptr& thrown);

void bind_dtypes(nb::module_& module);
void bind_device_array(nb::module_& module);
void bind_scalar(nb::module_& module);
void bind_region(nb::module_& module);
void bind_function(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_operators(nb::module_& module);
void bind_operator_parts(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_outline(nb::module_& module);
void bind_transforms(nb::module_& module);
void bind_graphs(nb::module_& module);
void bind_insight(nb::module_& module);

/// The one Python object of a dtype.
nb::handle dtype_object(DType dtype);
/// NumPy's name for the dtype of an array that holds `dtype`.
std::string numpy_name(DType dtype);
/// From one of ours, NumPy's or PyTorch's.
std::optional<DType> dtype_from(nb::handle object);

}  // namespace tegula::python
