// Which places each of Python's operations on an object touches. Only the work of C code is
// described here, since methods written in Python, such as a property's, are followed themselves.
#pragma once

#include "bodies.h"
#include "guards.h"

namespace tegula::python {

/// Call each before the operation happens.
class Accesses {
 public:
  void read(nb::handle holder, const Part& part);
  /// Without `replaces`, the place may change, or may not.
  void write(nb::handle holder, const Part& part, bool replaces = true);
  /// For a value that C code works out. One that is new for each reader cannot be guarded.
  void read_computed(nb::handle holder, const Part& part);
  /// Guards what `setting()` gives once the function has returned, and has left its `with` blocks.
  void depend_on(nb::handle setting);
  bool has_settings() const { return !settings_.empty(); }
  void forget_settings() { settings_.clear(); }
  /// Takes the next item or random number.
  void advance(nb::handle source);

  void read_attribute(nb::handle object, nb::handle name);
  void read_all_attributes(nb::handle object);
  /// Gives what the class or a base has under the name, or null.
  nb::handle read_from_class(nb::handle type, nb::handle name);
  /// Of a Python function, which a notebook's autoreload replaces in place.
  void read_code(nb::handle function, bool with_defaults = true);
  /// If `code` is that of a method which Python calls by itself, such as `__getitem__`.
  void read_special_method(nb::handle self, nb::handle code);
  /// Through `super()`.
  void read_inherited(nb::handle self, nb::handle name);
  void write_attribute(nb::handle object, nb::handle name);

  void read_item(nb::handle object, nb::handle key);
  void write_item(nb::handle object, nb::handle key, bool replaces = true);
  /// `item in object`.
  void search(nb::handle object, nb::handle item);
  void measure(nb::handle object);
  void iterate(nb::handle object);
  /// Reads the object and all containers within it.
  void use(nb::handle object);
  /// The object may change in any way. With `replaces`, it is emptied.
  void change(nb::handle object, bool replaces = false);

  Bodies& bodies() { return bodies_; }
  void set_statement(size_t statement) { log_.set_statement(statement); }
  std::shared_ptr<Guards> finish(nb::handle roots);

 private:
  void read_descriptor(nb::handle object, nb::handle descriptor, nb::handle name);
  /// Null if it has none.
  nb::object read_dict_of(nb::handle object);

  ReadLog log_;
  Bodies bodies_;
  std::vector<nb::object> settings_;
};

/// Whether an array's attribute or method of this name says nothing about its elements.
bool is_array_metadata(std::string_view name);

}  // namespace tegula::python
