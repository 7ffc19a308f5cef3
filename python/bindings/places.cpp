#include "places.h"

#include <structmember.h>

#include <bit>

#include "arrays.h"
#include "interpreter.h"

namespace tegula::python {
namespace {

using Kind = Part::Kind;

/// Takes a new reference from the C API. What cannot be read is absent.
nb::object or_absent(PyObject* result) {
  if (result == nullptr) {
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_Exception) == 0)
      throw nb::python_error();
    PyErr_Clear();
  }
  return nb::steal(result);
}

bool are_equal(nb::handle a, nb::handle b) {
  const int equal = PyObject_RichCompareBool(a.ptr(), b.ptr(), Py_EQ);
  if (equal < 0) or_absent(nullptr);
  return equal == 1;
}

bool trace_alike(nb::handle a, nb::handle b);

/// Of two lists or tuples.
bool items_trace_alike(nb::handle a, nb::handle b) {
  for (Py_ssize_t i = 0; Py_SIZE(a.ptr()) == Py_SIZE(b.ptr()); ++i) {
    if (i >= Py_SIZE(a.ptr())) return true;
    PyObject* left = PySequence_Fast_GET_ITEM(a.ptr(), i);
    PyObject* right = PySequence_Fast_GET_ITEM(b.ptr(), i);
    if (left != right && !trace_alike(nb::borrow(left), nb::borrow(right))) break;
  }
  return false;
}

/// Not equality, by which 1 is True and 0.0 is -0.0.
bool trace_alike(nb::handle a, nb::handle b) {
  if (a.is(b)) return true;
  if (!a.is_valid() || !b.is_valid() || !a.type().is(b.type()) || is_known_by_identity(a))
    return false;
  if (PyTuple_Check(a.ptr())) return items_trace_alike(a, b);
  if (PyFloat_Check(a.ptr())) {
    return std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(a.ptr())) ==
           std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(b.ptr()));
  }
  const nb::object number = numpy_scalar_value(a);
  return number.is_valid() ? trace_alike(number, numpy_scalar_value(b)) : are_equal(a, b);
}

bool dicts_trace_alike(nb::handle a, nb::handle b) {
  if (PyDict_GET_SIZE(a.ptr()) != PyDict_GET_SIZE(b.ptr())) return false;
  std::array<Py_ssize_t, 2> cursors{};
  std::array<PyObject*, 2> keys{};
  std::array<PyObject*, 2> values{};
  while (PyDict_Next(a.ptr(), &cursors[0], &keys[0], &values[0]) != 0) {
    if (PyDict_Next(b.ptr(), &cursors[1], &keys[1], &values[1]) == 0) return false;
    if (keys[0] == keys[1] && values[0] == values[1]) continue;
    if (!trace_alike(nb::make_tuple(nb::handle(keys[0]), nb::handle(values[0])),
                     nb::make_tuple(nb::handle(keys[1]), nb::handle(values[1]))))
      return false;
  }
  return true;
}

/// The version that autograd keeps would miss a write through `data` or `numpy()`.
nb::object contents_of_tensor(nb::handle tensor) {
  try {
    const nb::object row = tensor.attr("detach")().attr("cpu")().attr("flatten")();
    const nb::handle torch = loaded_module("torch");
    const nb::object bytes =
        row.attr("clone")(nb::arg("memory_format") = torch.attr("contiguous_format"))
            .attr("view")(torch.attr("uint8"));
    return nb::make_tuple(nb::tuple(tensor.attr("shape")), bytes.attr("numpy")().attr("tobytes")());
  } catch (nb::python_error& error) {
    error.restore();
    return or_absent(nullptr);
  }
}

nb::object contents_of(nb::handle holder) {
  PyObject* raw = holder.ptr();
  if (PyDict_Check(raw)) return or_absent(PyDict_Copy(raw));
  if (PyList_Check(raw)) return or_absent(PyList_GetSlice(raw, 0, PY_SSIZE_T_MAX));
  if (PyAnySet_Check(raw)) return or_absent(PySet_New(raw));
  if (numpy::is_array(holder))
    return nb::make_tuple(holder.attr("shape"), holder.attr("tobytes")());
  if (torch::is_tensor(holder)) return contents_of_tensor(holder);
  return or_absent(derives_from(holder, "collections.deque") ? PySequence_Tuple(raw)
                                                             : PyBytes_FromObject(raw));
}

nb::object item_of(nb::handle holder, nb::handle key) {
  PyObject* raw = holder.ptr();
  if (PyDict_Check(raw)) return or_absent(Py_XNewRef(PyDict_GetItemWithError(raw, key.ptr())));
  if (PyList_Check(raw))
    return or_absent(Py_XNewRef(PyList_GetItem(raw, PyLong_AsSsize_t(key.ptr()))));
  if (PyAnySet_Check(raw))
    return or_absent(PySet_Contains(raw, key.ptr()) == 1 ? Py_NewRef(Py_True) : nullptr);
  return or_absent(PyObject_GetItem(raw, key.ptr()));
}

nb::object size_of(nb::handle holder) {
  PyObject* raw = holder.ptr();
  if (PyDict_Check(raw)) return nb::int_(PyDict_GET_SIZE(raw));
  const Py_ssize_t size = PyList_Check(raw) ? PyList_GET_SIZE(raw) : PyObject_Size(raw);
  return or_absent(size < 0 ? nullptr : PyLong_FromSsize_t(size));
}

}  // namespace

bool Part::operator==(const Part& other) const {
  return kind == other.kind && (key.is(other.key) || are_equal(key, other.key));
}

size_t Part::Hash::operator()(const Part& part) const {
  return static_cast<size_t>(part.kind) + (part.key.is_valid() ? nb::hash(part.key) : 0);
}

nb::object value_at(nb::handle holder, const Part& part) {
  PyObject* raw = holder.ptr();
  PyObject* key = part.key.ptr();
  switch (part.kind) {
    case Kind::Item: return item_of(holder, key);
    case Kind::Size: return size_of(holder);
    case Kind::Contents: return contents_of(holder);
    case Kind::Cell:
    case Kind::Class:
    case Kind::Field: return nb::borrow(*field_of(holder, part));
    case Kind::Variable: return nb::borrow(variable_of(holder, nb::cast<int>(part.key)));
    case Kind::Progress: return nb::none();
    case Kind::Dict: return or_absent(PyObject_GenericGetDict(raw, nullptr));
    case Kind::Descriptor:
      return or_absent(Py_TYPE(key)->tp_descr_get(key, raw, holder.type().ptr()));
    case Kind::Attribute: return or_absent(PyObject_GetAttr(raw, key));
    case Kind::Result:
      return or_absent(key == nullptr ? PyObject_CallNoArgs(raw)
                                      : PyObject_CallMethodNoArgs(raw, key));
  }
  return {};
}

bool has_value(nb::handle holder, const Part& part, nb::handle value) {
  if (part.kind == Kind::Progress) return false;
  if (part.kind != Kind::Contents || !value.is_valid())
    return trace_alike(value_at(holder, part), value);
  if (PyList_Check(holder.ptr())) return items_trace_alike(holder, value);
  if (PyDict_CheckExact(holder.ptr())) return dicts_trace_alike(holder, value);
  const nb::object now = contents_of(holder);
  if (!now.is_valid()) return false;
  if (PyDict_Check(holder.ptr())) return dicts_trace_alike(now, value);
  return PyAnySet_Check(holder.ptr()) ? are_equal(now, value) : trace_alike(now, value);
}

const void* version_of(nb::handle holder, const Part& part) {
  PyObject* raw = holder.ptr();
  if (PyList_Check(raw) && part.kind == Kind::Size)
    return &reinterpret_cast<PyVarObject*>(raw)->ob_size;
  // An OrderedDict keeps its order elsewhere.
  const bool is_in_dict = part.kind == Kind::Contents ? PyDict_CheckExact(raw) : PyDict_Check(raw);
  return is_in_dict && part.is_of_contents() ? version_of_dict(holder) : nullptr;
}

PyObject* const* field_of(nb::handle holder, const Part& part) {
  const auto at = [&](Py_ssize_t offset) {
    return reinterpret_cast<PyObject* const*>(reinterpret_cast<char*>(holder.ptr()) + offset);
  };
  switch (part.kind) {
    case Kind::Cell: return at(offsetof(PyCellObject, ob_ref));
    case Kind::Class: return at(offsetof(PyObject, ob_type));
    case Kind::Field: return at(PyLong_AsSsize_t(part.key.ptr()));
    case Kind::Dict: return _PyObject_GetDictPtr(holder.ptr());
    case Kind::Descriptor: {
      if (!Py_IS_TYPE(part.key.ptr(), &PyMemberDescr_Type)) return nullptr;
      const auto* slot = reinterpret_cast<PyMemberDescrObject*>(part.key.ptr());
      const bool is_object = slot->d_member->type == T_OBJECT_EX &&
                             PyObject_TypeCheck(holder.ptr(), PyDescr_TYPE(slot)) != 0;
      return is_object ? at(slot->d_member->offset) : nullptr;
    }
    default: return nullptr;
  }
}

bool is_known_by_identity(nb::handle object) {
  const PyTypeObject* type = Py_TYPE(object.ptr());
  if (PyTuple_Check(object.ptr())) return false;
  // What is written in C and can be hashed by value does not change.
  return (type->tp_flags & Py_TPFLAGS_IMMUTABLETYPE) == 0 || type->tp_hash == nullptr ||
         type->tp_hash == PyObject_HashNotImplemented || type->tp_hash == PyBaseObject_Type.tp_hash;
}

std::string describe(nb::handle holder, const Part& part) {
  if (part.noun != nullptr) return text("the ", part.noun, " `", to_text(part.name), "`");
  const std::string type = class_name(holder);
  if (part.kind == Kind::Item)
    return text("the item ", to_text(nb::repr(part.key)), " of a ", type);
  if (part.kind == Kind::Progress) return text("the position of a ", type);
  if (part.kind == Kind::Class) return text("the class of a ", type);
  return text(part.kind == Kind::Size ? "the length of a " : "the content of a ", type);
}

nb::object interned(const char* text) { return checked(PyUnicode_InternFromString(text)); }

bool derives_from(nb::handle object, std::string_view name) {
  for (const PyTypeObject* type = Py_TYPE(object.ptr()); type != nullptr; type = type->tp_base) {
    if (type->tp_name == name) return true;
  }
  return false;
}

bool is_real_array(nb::handle object) {
  return numpy::is_array(object) ||
         (PyType_HasFeature(Py_TYPE(object.ptr()), Py_TPFLAGS_HEAPTYPE) != 0 &&
          PyMapping_Check(object.ptr()) != 0 && torch::is_tensor(object));
}

bool is_container(nb::handle object) {
  PyObject* raw = object.ptr();
  return PyDict_Check(raw) || PyList_Check(raw) || PySet_Check(raw) || PyByteArray_Check(raw) ||
         derives_from(object, "collections.deque") || derives_from(object, "array.array") ||
         is_real_array(object);
}

}  // namespace tegula::python
