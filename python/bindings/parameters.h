// Python's rules for matching a call's arguments with a function's parameters.
#pragma once

#include <forward_list>
#include <vector>

#include "python.h"
#include "support/small_buffer.h"

namespace tegula::python {

struct Parameter {
  nb::object name;
  /// Null if the argument is required.
  nb::object default_value = {};
  /// Annotated `tg.Size`: its ints are run-time values.
  bool is_size = false;
  /// Also takes ints up to 2^64, which keep their bits.
  bool is_seed = false;
};

/// The value of each parameter, in the order of `Parameters::list`.
struct Slots {
  SmallBuffer<PyObject*, 16> values;
  /// What `*args` and `**kwargs` collected.
  nb::object rest;
  nb::object other_keywords;
  /// Keep the defaults alive, should the function be given others.
  nb::object defaults;
  std::forward_list<nb::object> keyword_defaults;
};

struct Parameters {
  /// The positional ones, `*args` if there is one, the keyword-only ones, `**kwargs` likewise.
  std::vector<Parameter> list;
  size_t positional_only = 0;
  size_t positional = 0;
  bool has_rest = false;
  bool has_other_keywords = false;
  /// An op: `axis` and `keepdims` stand for `dim` and `keepdim`.
  bool takes_numpy_names = false;
  /// The last positional parameter is a list, which may also be given item by item.
  bool last_spreads = false;
  /// If set, the Python function whose defaults count, as they are at each call.
  nb::object function = {};

  /// `keywords` may be null. The slots borrow from the arguments.
  void bind(PyObject* arguments, PyObject* keywords, Slots& slots) const;
  /// Calls `function`, which has these parameters.
  nb::object call(nb::handle function, std::span<const nb::object> values) const;
};

}  // namespace tegula::python
