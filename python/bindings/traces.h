// The traces that a Function keeps.
#pragma once

#include <map>

#include "guards.h"
#include "presumptions.h"
#include "trees.h"

namespace tegula::python {

/// Python's side of a variant. It is a Python object, so that a Function and its Plans can share it
/// in sight of the collector.
struct Attachment {
  ResultLayout layout;
  /// Null if no Python state was read.
  std::shared_ptr<Guards> guards;
  /// These are as a Watch says.
  bool turns_gradients_on = false;
  Presumptions presumptions = {};

  static Attachment& of(nb::handle object) { return *nb::inst_ptr<Attachment>(object); }
  static nb::handle object_of(const Dispatcher::Entry& entry) {
    return static_cast<PyObject*>(entry.attachment.get());
  }
  /// For a dispatcher's entry, which must then be dropped only under Python's lock.
  std::shared_ptr<void> shared() &&;

  bool holds() const { return guards == nullptr || guards->hold(); }
  bool can_ever_hold() const { return guards == nullptr || guards->can_ever_hold(); }
  void traverse(Visitor& visit) const;
};

/// The variants for one key.
struct Specialization {
  Specialization(Key key, const JitOptions& options, size_t capacity)
      : key(std::move(key)), dispatcher(options, capacity) {}

  Key key;
  Dispatcher dispatcher;
  /// By what caused them.
  std::map<std::string, int> retraces;
};

/// Python's lock guards it, but any call may run Python code, and with it other threads.
class Traces {
 public:
  Traces(const JitOptions& options, size_t capacity) : options_(options), capacity_(capacity) {}

  /// Makes it if there is none.
  std::shared_ptr<Specialization> specialization_for(const Leaves& leaves);
  /// Drops the variants that can serve no call, and those unused for longest until one more fits.
  void make_room();
  void clear();
  void traverse(Visitor& visit) const;

 private:
  JitOptions options_;
  size_t capacity_;
  /// By the hash of the key.
  std::unordered_multimap<size_t, std::shared_ptr<Specialization>> specializations_;
};

void bind_attachment(nb::module_& module);

}  // namespace tegula::python
