// The Python state that a trace depends on: noting it, and checking it before each later call.
#pragma once

#include "places.h"

namespace tegula::python {

/// The values that a trace found, which a call must find too. It keeps no instance, function or
/// array alive, so that deleting a model frees it.
class Guards {
 public:
  Guards() = default;
  Guards(const Guards&) = delete;
  Guards& operator=(const Guards&) = delete;

  bool hold();
  bool can_ever_hold() const { return lost_.empty(); }
  /// Such as "the global `SCALE`". Empty if they hold.
  std::string what_changed();
  /// The holder and the key, or None, of each place that is guarded.
  nb::list places() const;
  void traverse(Visitor& visit) const;

 private:
  friend class ReadLog;

  struct Guard {
    /// Null once it no longer exists, when nothing can read the place.
    PyObject* holder;
    PyObject* value;
    /// Of an item of a dict: where `PyDict_Next` gave it, or -1.
    Py_ssize_t cursor;
    Part part;
  };
  /// While the word at `address` is `bits`, a run of guards holds.
  struct Stamp {
    const void* address;
    uint64_t bits;
  };

  /// Guards on one holder that share a stamp.
  struct Run {
    size_t begin;
    size_t end;
    /// If so, the stamp may take a new value once the guards are seen to hold. A pointer may not,
    /// since nothing keeps an equal object at its address.
    bool is_versioned;
  };

  static bool is_in_place(const Guard& guard);
  bool run_passes(size_t position);
  bool passes(size_t position);
  std::string describe(size_t position, int depth = 0) const;
  void add(nb::handle holder, const Part& part, nb::handle value);
  void keep(nb::handle object, bool weakly);
  void forget_holders(const std::function<bool(PyObject*)>& is_gone);
  void note_death(nb::handle reference);
  /// Because of the guard at `position`.
  void lose(size_t position);

  /// One for each run. These are all that a warm call looks at.
  std::vector<Stamp> stamps_;
  std::vector<Run> runs_;
  std::vector<Guard> guards_;
  /// What the guards point to.
  std::vector<nb::object> kept_;
  std::unordered_map<PyObject*, nb::object> weak_references_;
  nb::object on_death_;
  /// Once they can never hold: names a value that no longer exists, or that the trace changed.
  std::string lost_;
};

/// What a function reads and writes while it is traced.
class ReadLog {
 public:
  /// What follows belongs to this run of a statement.
  void set_statement(size_t statement) { statement_ = statement; }
  void read(nb::handle holder, const Part& part);
  /// Call it before the place changes, or may change. With `replaces`, nothing of it will remain.
  void write(nb::handle holder, const Part& part, bool replaces);

  /// Guards the values that the function found and used, unless only it could reach them. All that
  /// was there before it ran can be reached from `roots`. Null if there is nothing to guard.
  std::shared_ptr<Guards> finish(nb::handle roots);

 private:
  struct Use {
    /// Before the function changed it.
    nb::object value;
    /// The statement that read it. If that also writes it, as `calls += 1` does, the value has gone
    /// nowhere else.
    std::optional<size_t> reader = {};
    bool is_needed = false;
    bool is_written = false;
    /// Before it was read, so that its old value cannot matter.
    bool is_replaced = false;
  };
  using Parts = PlaceMap<Use>::Parts;

  Parts& parts_of(nb::handle holder);
  static Use& use_of(Parts& parts, nb::handle holder, const Part& part);

  PlaceMap<Use> uses_;
  size_t statement_ = 0;
  size_t holders_before_dropping_ = 4096;
};

}  // namespace tegula::python
