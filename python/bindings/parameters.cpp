#include "parameters.h"

#include <algorithm>

#include "torch_calls.h"

namespace tegula::python {
namespace {

std::optional<size_t> find_named(const Parameters& parameters, nb::handle name) {
  const size_t end = parameters.list.size() - (parameters.has_other_keywords ? 1 : 0);
  for (size_t i = parameters.positional_only; i < end; ++i) {
    const nb::handle candidate = parameters.list[i].name;
    if (parameters.has_rest && i == parameters.positional) continue;
    if (candidate.is(name) || PyUnicode_Compare(candidate.ptr(), name.ptr()) == 0) return i;
  }
  return std::nullopt;
}

std::optional<size_t> find_keyword(const Parameters& parameters, nb::handle name) {
  const std::optional<size_t> exact = find_named(parameters, name);
  if (exact || !parameters.takes_numpy_names) return exact;
  const std::string given = to_text(name);
  if (given == "keepdims") return find_named(parameters, nb::str("keepdim"));
  if (given != "axis") return std::nullopt;
  const std::optional<size_t> one = find_named(parameters, nb::str("dim"));
  return one ? one : find_named(parameters, nb::str("dims"));
}

/// Null if it has none.
PyObject* default_of(const Parameters& parameters, size_t position, Slots& slots) {
  PyObject* function = parameters.function.ptr();
  if (function == nullptr) return parameters.list[position].default_value.ptr();
  if (position < parameters.positional) {
    if (!slots.defaults.is_valid()) slots.defaults = nb::borrow(PyFunction_GET_DEFAULTS(function));
    if (!slots.defaults.is_valid()) return nullptr;
    const Py_ssize_t index = PyTuple_GET_SIZE(slots.defaults.ptr()) -
                             static_cast<Py_ssize_t>(parameters.positional - position);
    return index < 0 ? nullptr : PyTuple_GET_ITEM(slots.defaults.ptr(), index);
  }
  PyObject* defaults = PyFunction_GET_KW_DEFAULTS(function);
  if (defaults == nullptr) return nullptr;
  PyObject* value = PyDict_GetItem(defaults, parameters.list[position].name.ptr());
  return slots.keyword_defaults.emplace_front(nb::borrow(value)).ptr();
}

}  // namespace

void Parameters::bind(PyObject* arguments, PyObject* keywords, Slots& slots) const {
  slots.values.resize(list.size());
  std::ranges::fill(slots.values.span(), nullptr);
  const auto given = static_cast<size_t>(PyTuple_GET_SIZE(arguments));
  for (size_t i = 0; i < std::min(given, positional); ++i)
    slots.values[i] = PyTuple_GET_ITEM(arguments, i);
  if (has_rest || (last_spreads && given > positional)) {
    const size_t first = has_rest ? positional : positional - 1;
    slots.rest = checked(PyTuple_GetSlice(arguments, static_cast<Py_ssize_t>(first),
                                          static_cast<Py_ssize_t>(given)));
    slots.values[first] = slots.rest.ptr();
  } else if (given > positional) {
    const std::string others =
        join(std::span(list).subspan(positional,
                                     list.size() - positional - (has_other_keywords ? 1 : 0)),
             ", ", [](const Parameter& parameter) { return to_text(parameter.name) + "="; });
    fail(ErrorKind::Type, "takes at most ", positional, " positional arguments, got ", given,
         others.empty() ? "" : ". Give the others by name: ", others);
  }
  if (has_other_keywords) {
    slots.other_keywords = nb::dict();
    slots.values[list.size() - 1] = slots.other_keywords.ptr();
  }

  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t cursor = 0;
       keywords != nullptr && PyDict_Next(keywords, &cursor, &name, &value) != 0;) {
    if (const std::optional<size_t> slot = find_keyword(*this, name)) {
      if (slots.values[*slot] != nullptr)
        fail(ErrorKind::Type, "got two values for '", to_text(list[*slot].name), "'");
      slots.values[*slot] = value;
    } else if (has_other_keywords) {
      slots.other_keywords[nb::handle(name)] = nb::handle(value);
    } else {
      fail(ErrorKind::Type, "takes no keyword '", to_text(name), "'; its parameters are ",
           join(list, ", ", [](const Parameter& parameter) { return to_text(parameter.name); }));
    }
  }
  for (size_t i = 0; i < list.size(); ++i) {
    if (slots.values[i] == nullptr) slots.values[i] = default_of(*this, i, slots);
    if (slots.values[i] == nullptr)
      fail(ErrorKind::Type, "needs the argument '", to_text(list[i].name), "'");
  }
}

nb::object Parameters::call(nb::handle function, std::span<const nb::object> values) const {
  nb::list arguments;
  nb::dict keywords;
  for (size_t i = 0; i < list.size(); ++i) {
    if (i < positional) {
      arguments.append(values[i]);
    } else if (has_rest && i == positional) {
      arguments.extend(values[i]);
    } else if (has_other_keywords && i + 1 == list.size()) {
      keywords.update(values[i]);
    } else {
      keywords[list[i].name] = values[i];
    }
  }
  return with_torch_factories(function, [&] {
    return checked(PyObject_Call(function.ptr(), nb::tuple(arguments).ptr(), keywords.ptr()));
  });
}

}  // namespace tegula::python
