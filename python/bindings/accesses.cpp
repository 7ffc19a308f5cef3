#include "accesses.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "arrays.h"

namespace tegula::python {
namespace {

using Kind = Part::Kind;

PyTypeObject* as_type(nb::handle type) { return reinterpret_cast<PyTypeObject*>(type.ptr()); }

bool is_stand_in(nb::handle object) {
  return nb::isinstance<Tensor>(object) || nb::isinstance<Scalar>(object);
}

/// True of most operands, which hold no state.
bool is_plain(nb::handle object) {
  PyObject* raw = object.ptr();
  return raw == nullptr || raw == Py_None || PyLong_CheckExact(raw) || PyBool_Check(raw) ||
         PyFloat_CheckExact(raw) || PyUnicode_CheckExact(raw) || PySlice_Check(raw) ||
         is_stand_in(object);
}

bool is_mutable_class(nb::handle type) {
  return PyType_HasFeature(as_type(type), Py_TPFLAGS_IMMUTABLETYPE) == 0;
}

/// Whether a guard can look it up again.
bool is_key(nb::handle key) {
  if (PyTuple_Check(key.ptr())) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key.ptr()); ++i) {
      if (!is_key(PyTuple_GET_ITEM(key.ptr(), i))) return false;
    }
    return true;
  }
  if (is_stand_in(key) || PySlice_Check(key.ptr())) return false;
  if (PyObject_Hash(key.ptr()) != -1) return true;
  PyErr_Clear();
  return false;
}

/// Counted from the start. Null unless `key` is an int.
nb::object index_in(nb::handle list, nb::handle key) {
  if (!PyLong_CheckExact(key.ptr())) return {};
  return key < nb::int_(0) ? key + nb::int_(PyList_GET_SIZE(list.ptr())) : nb::borrow(key);
}

Part attribute(Kind kind, nb::handle key, nb::handle name) {
  return {kind, nb::borrow(key), "attribute", nb::borrow(name)};
}

bool is_slot(nb::handle descriptor) {
  return descriptor.is_valid() && (Py_IS_TYPE(descriptor.ptr(), &PyMemberDescr_Type) ||
                                   Py_IS_TYPE(descriptor.ptr(), &PyGetSetDescr_Type));
}

/// Whether C code other than `object`'s looks up its attributes.
bool has_own_lookup(nb::handle object) {
  if (PyModule_Check(object.ptr())) return false;
  const nb::handle lookup =
      _PyType_Lookup(Py_TYPE(object.ptr()), interned("__getattribute__").ptr());
  return lookup.is_valid() && Py_IS_TYPE(lookup.ptr(), &PyWrapperDescr_Type) &&
         reinterpret_cast<PyWrapperDescrObject*>(lookup.ptr())->d_wrapped !=
             reinterpret_cast<void*>(PyObject_GenericGetAttr);
}

/// The mapping behind a view, a read-only proxy or a namespace. Null for any other object.
nb::object mapping_behind(nb::handle object) {
  PyObject* raw = object.ptr();
  if (!PyDictKeys_Check(raw) && !PyDictValues_Check(raw) && !PyDictItems_Check(raw) &&
      !Py_IS_TYPE(raw, &PyDictProxy_Type) &&
      std::string_view(Py_TYPE(raw)->tp_name) != "types.SimpleNamespace")
    return {};
  // It is the first thing that any of these shows to the collector.
  nb::handle mapping;
  const auto take = [](PyObject* held, void* into) {
    *static_cast<nb::handle*>(into) = held;
    return 1;
  };
  Py_TYPE(raw)->tp_traverse(raw, take, &mapping);
  return nb::borrow(mapping);
}

/// One whose position only C code knows. A file is used for much else, so it does not count.
bool is_opaque_iterator(nb::handle object) {
  if (PyIter_Check(object.ptr()) == 0) return false;
  const nb::handle next = _PyType_Lookup(Py_TYPE(object.ptr()), interned("__next__").ptr());
  return next.is_valid() && !PyFunction_Check(next.ptr()) &&
         _PyType_Lookup(Py_TYPE(object.ptr()), interned("write").ptr()) == nullptr;
}

bool is_random_generator(nb::handle object) {
  return derives_from(object, "_random.Random") ||
         derives_from(object, "numpy.random._generator.Generator") ||
         derives_from(object, "numpy.random.mtrand.RandomState");
}

}  // namespace

bool is_array_metadata(std::string_view name) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"shape", "ndim", "dtype", "size", "itemsize", "nbytes", "strides", "device", "dim", "numel",
       "stride", "element_size", "is_contiguous", "is_floating_point", "is_cuda", "requires_grad"});
  return std::ranges::find(kNames, name) != kNames.end();
}

void Accesses::read(nb::handle holder, const Part& part) {
  if (bodies_.is_alert()) bodies_.read(holder, part);
  log_.read(holder, part);
}

void Accesses::write(nb::handle holder, const Part& part, bool replaces) {
  if (bodies_.is_alert()) bodies_.write(holder, part, replaces);
  log_.write(holder, part, replaces);
}

void Accesses::read_computed(nb::handle holder, const Part& part) {
  if (has_value(holder, part, value_at(holder, part))) read(holder, part);
}

void Accesses::depend_on(nb::handle setting) {
  if (std::ranges::none_of(settings_, [&](nb::handle known) { return known.is(setting); }))
    settings_.push_back(nb::borrow(setting));
}

void Accesses::advance(nb::handle source) {
  const Part progress{Kind::Progress};
  // The log would keep a `for` statement's own iterator from being closed.
  if (Py_REFCNT(source.ptr()) > 1) log_.read(source, progress);
  if (!bodies_.is_alert()) return;
  bodies_.read(source, progress);
  bodies_.write(source, progress, /*replaces=*/false);
}

nb::handle Accesses::read_from_class(nb::handle type, nb::handle name) {
  const nb::handle found = _PyType_Lookup(as_type(type), name.ptr());
  for (const nb::handle base : nb::borrow<nb::tuple>(as_type(type)->tp_mro)) {
    if (!is_mutable_class(base)) continue;
    read(as_type(base)->tp_dict, attribute(Kind::Item, name, name));
    if (PyDict_Contains(as_type(base)->tp_dict, name.ptr()) == 1) break;
  }
  return found;
}

void Accesses::read_inherited(nb::handle self, nb::handle name) {
  const nb::handle type = PyType_Check(self.ptr()) ? self : self.type();
  for (const nb::handle base : nb::borrow<nb::tuple>(as_type(type)->tp_mro)) {
    if (is_mutable_class(base)) read(as_type(base)->tp_dict, attribute(Kind::Item, name, name));
  }
}

void Accesses::read_code(nb::handle function, bool with_defaults) {
  if (!PyFunction_Check(function.ptr())) return;
  const auto* fields = reinterpret_cast<PyFunctionObject*>(function.ptr());
  const auto read_field = [&](size_t offset, const char* noun) {
    log_.read(function, {Kind::Field, nb::int_(offset), noun, nb::borrow(fields->func_name)});
  };
  read_field(offsetof(PyFunctionObject, func_code), "code of");
  if (with_defaults && fields->func_defaults != nullptr)
    read_field(offsetof(PyFunctionObject, func_defaults), "defaults of");
  if (with_defaults && fields->func_kwdefaults != nullptr) {
    read_field(offsetof(PyFunctionObject, func_kwdefaults), "defaults of");
    iterate(fields->func_kwdefaults);
  }
}

void Accesses::read_special_method(nb::handle self, nb::handle code) {
  const nb::object own_name = code.attr("co_name");
  for (const nb::handle base : nb::borrow<nb::tuple>(Py_TYPE(self.ptr())->tp_mro)) {
    if (!is_mutable_class(base)) continue;
    for (const auto [name, value] : nb::borrow<nb::dict>(as_type(base)->tp_dict)) {
      // Under a decorator, only the name tells.
      const bool is_it = name.is(own_name) || (PyFunction_Check(value.ptr()) &&
                                               code.is(PyFunction_GET_CODE(value.ptr())));
      if (!is_it || !to_text(name).starts_with("__")) continue;
      read_from_class(self.type(), name);
      read_code(value);
    }
  }
}

nb::object Accesses::read_dict_of(nb::handle object) {
  if (PyModule_Check(object.ptr())) return nb::borrow(PyModule_GetDict(object.ptr()));
  const Part part{Kind::Dict, {}, "attribute", interned("__dict__")};
  if (Py_TYPE(object.ptr())->tp_dictoffset == 0) return {};
  log_.read(object, part);
  return value_at(object, part);
}

void Accesses::read_descriptor(nb::handle object, nb::handle descriptor, nb::handle name) {
  if (is_real_array(object) && !is_array_metadata(to_text(name)))
    return read(object, {Kind::Contents});
  const Part part = attribute(Kind::Descriptor, descriptor, name);
  Py_IS_TYPE(descriptor.ptr(), &PyMemberDescr_Type) ? read(object, part)
                                                    : read_computed(object, part);
}

void Accesses::read_attribute(nb::handle object, nb::handle name) {
  if (is_plain(object) || !PyUnicode_Check(name.ptr())) return;
  PyObject* raw = object.ptr();
  if (Py_IS_TYPE(raw, &PySuper_Type)) return read_inherited(object.attr("__self__"), name);
  if (PyType_Check(raw)) {
    if (!read_from_class(object, name).is_valid()) read_from_class(object.type(), name);
    return;
  }
  if (is_mutable_class(object.type())) log_.read(object, {Kind::Class});
  const nb::object inherited = nb::borrow(read_from_class(object.type(), name));
  if (is_slot(inherited)) return read_descriptor(object, inherited, name);
  if (inherited.is_valid() && Py_IS_TYPE(inherited.ptr(), &PyProperty_Type))
    read_code(inherited.attr("fget"));
  if (inherited.is_valid() && Py_TYPE(inherited.ptr())->tp_descr_set != nullptr) return;
  if (has_own_lookup(object)) return read_computed(object, attribute(Kind::Attribute, name, name));
  const nb::object dict = read_dict_of(object);
  if (!dict.is_valid()) return;
  read(dict, attribute(Kind::Item, name, name));
}

void Accesses::read_all_attributes(nb::handle object) {
  if (is_plain(object) || PyType_Check(object.ptr())) return;
  if (const nb::object dict = read_dict_of(object); dict.is_valid()) use(dict);
  for (const nb::handle base : nb::borrow<nb::tuple>(Py_TYPE(object.ptr())->tp_mro)) {
    if (!is_mutable_class(base)) continue;
    for (const auto [name, value] : nb::borrow<nb::dict>(as_type(base)->tp_dict)) {
      if (Py_IS_TYPE(value.ptr(), &PyMemberDescr_Type)) read_descriptor(object, value, name);
    }
  }
}

void Accesses::write_attribute(nb::handle object, nb::handle name) {
  if (is_plain(object) || !PyUnicode_Check(name.ptr())) return;
  if (PyType_Check(object.ptr())) {
    if (is_mutable_class(object))
      write(as_type(object)->tp_dict, attribute(Kind::Item, name, name));
    return;
  }
  const nb::object inherited = nb::borrow(_PyType_Lookup(Py_TYPE(object.ptr()), name.ptr()));
  if (is_slot(inherited)) return write(object, attribute(Kind::Descriptor, inherited, name));
  if (has_own_lookup(object)) return write(object, attribute(Kind::Attribute, name, name));
  if (const nb::object dict = read_dict_of(object); dict.is_valid())
    write(dict, attribute(Kind::Item, name, name));
}

void Accesses::read_item(nb::handle object, nb::handle key) {
  use(key);
  if (is_plain(object) || PyTuple_Check(object.ptr())) return;
  const Part item{Kind::Item, nb::borrow(key)};
  if (PyDict_Check(object.ptr()) && is_key(key)) {
    read(object, item);
    // A defaultdict fills itself.
    if (!PyDict_CheckExact(object.ptr()) && !value_at(object, item).is_valid())
      write(object, item, /*replaces=*/false);
  } else if (PyList_Check(object.ptr()) && PyLong_CheckExact(key.ptr())) {
    const nb::object index = index_in(object, key);
    if (!index.is(key)) read(object, {Kind::Size});
    read(object, {Kind::Item, index});
  } else if (const nb::object mapping = mapping_behind(object); mapping.is_valid()) {
    read_item(mapping, key);
  } else if (numpy::is_array(object) && is_key(key)) {
    const nb::object element = value_at(object, item);
    const bool is_number = element.is_valid() && numpy_scalar_value(element).is_valid();
    read(object, is_number ? item : Part{Kind::Contents});
  } else {
    iterate(object);
  }
}

void Accesses::write_item(nb::handle object, nb::handle key, bool replaces) {
  if (PyDict_Check(object.ptr()) && is_key(key))
    return write(object, {Kind::Item, nb::borrow(key)}, replaces);
  if (PyList_Check(object.ptr()) && PyLong_CheckExact(key.ptr()))
    return write(object, {Kind::Item, index_in(object, key)});
  use(key);
  change(object);
}

void Accesses::search(nb::handle object, nb::handle item) {
  use(item);
  if ((PyDict_Check(object.ptr()) || PySet_Check(object.ptr())) && is_key(item))
    return read(object, {Kind::Item, nb::borrow(item)});
  use(object);
}

void Accesses::measure(nb::handle object) {
  if (is_plain(object)) return;
  if (is_real_array(object)) return iterate(object);
  if (is_container(object)) return read(object, {Kind::Size});
  if (const nb::object mapping = mapping_behind(object); mapping.is_valid()) measure(mapping);
}

void Accesses::iterate(nb::handle object) {
  if (is_plain(object) || PyTuple_Check(object.ptr())) return;
  if (is_container(object)) return read(object, {Kind::Contents});
  if (const nb::object mapping = mapping_behind(object); mapping.is_valid())
    return iterate(mapping);
  if (is_opaque_iterator(object) || is_random_generator(object)) advance(object);
}

void Accesses::use(nb::handle object) {
  if (is_plain(object)) return;
  std::unordered_set<PyObject*> seen;
  std::vector<nb::object> pending = {nb::borrow(object)};
  while (!pending.empty()) {
    const nb::object each = std::move(pending.back());
    pending.pop_back();
    PyObject* raw = each.ptr();
    if (!seen.insert(raw).second) continue;
    iterate(each);
    const auto add = [&](nb::handle inner) {
      if (!is_plain(inner)) pending.push_back(nb::borrow(inner));
    };
    if (PyTuple_Check(raw) || PyList_Check(raw)) {
      for (Py_ssize_t i = 0; i < Py_SIZE(raw); ++i) add(PySequence_Fast_GET_ITEM(raw, i));
    } else if (PyDict_Check(raw)) {
      for (const auto [key, value] : nb::borrow<nb::dict>(each)) add(value);
    } else {
      add(mapping_behind(each));
    }
  }
}

void Accesses::change(nb::handle object, bool replaces) {
  if (is_plain(object) || !is_container(object)) return;
  write(object, {Kind::Contents}, replaces);
  if (!is_real_array(object)) return;
  // A view shares its elements.
  const nb::object base = object.attr(numpy::is_array(object) ? "base" : "_base");
  if (bodies_.is_alert() && is_container(base)) bodies_.write(base, {Kind::Contents}, false);
}

std::shared_ptr<Guards> Accesses::finish(nb::handle roots) {
  // It holds frames, and with them objects that would seem to outlive the trace.
  bodies_ = {};
  for (const nb::object& setting : std::exchange(settings_, {}))
    read_computed(setting, {Kind::Result, {}, "result of", setting.attr("__name__")});
  return log_.finish(roots);
}

}  // namespace tegula::python
