// For functions that Python calls directly, without nanobind between.
#pragma once

#include <vector>

#include "python.h"

namespace tegula::python {

/// Runs `action` as the body of a raw type slot.
template <typename Action>
PyObject* as_slot(const Action& action) noexcept {
  try {
    return action().release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (...) {
    set_python_error(std::current_exception());
  }
  return nullptr;
}

/// Shows Python's collector the references that an object owns.
class Visitor {
 public:
  /// The `tp_traverse` of a bound class that has a method `traverse(Visitor&)`.
  template <typename Class>
  static int slot(PyObject* self, visitproc visit, void* argument) {
    Visitor visitor(visit, argument);
    const PyTypeObject* type = Py_TYPE(self);
    visitor(nb::handle(self).type());
    if (type->tp_dictoffset > 0)
      visitor(*reinterpret_cast<PyObject**>(reinterpret_cast<char*>(self) + type->tp_dictoffset));
    if (nb::inst_ready(self)) nb::inst_ptr<Class>(self)->traverse(visitor);
    return visitor.status_;
  }

  void operator()(nb::handle object) {
    if (status_ == 0 && object.is_valid()) status_ = visit_(object.ptr(), argument_);
  }
  void operator()(const std::vector<nb::object>& objects) {
    for (const nb::object& object : objects) (*this)(object);
  }

 private:
  Visitor(visitproc visit, void* argument) : visit_(visit), argument_(argument) {}

  visitproc visit_;
  void* argument_;
  int status_ = 0;
};

}  // namespace tegula::python
