// Following a thread's Python instructions, and seeing their operands. All that depends on the
// layout of CPython's frames and dicts is behind this header.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>

namespace tegula::python {

namespace nb = nanobind;

/// Null if it is unbound.
nb::handle variable_of(nb::handle frame, int slot);
/// Counted from the top of the stack, which is `depth` deep. Only for the frame that an observer is
/// being told of. A call has operands that are null.
nb::handle operand_of(nb::handle frame, int depth, int distance);

/// The address of a number that changes whenever the dict does, or null if Python cannot tell.
const uint64_t* version_of_dict(nb::handle dict);

class Observer {
 public:
  /// Whether to report the instructions of the frame, which is about to run.
  virtual bool follows(nb::handle frame) = 0;
  /// What this throws is raised in place of the instruction.
  virtual void before_instruction(nb::handle frame, int offset) = 0;

 protected:
  ~Observer() = default;
};

/// Reports this thread's instructions while it lives. Debuggers, profilers and coverage tools get
/// their events as before, and may start or stop meanwhile.
class Observing {
 public:
  explicit Observing(Observer& observer);
  ~Observing();
  Observing(const Observing&) = delete;
  Observing& operator=(const Observing&) = delete;

  /// Null unless this thread has one.
  static Observer* current();

 private:
  class Hook;
  std::unique_ptr<Hook> hook_;
};

}  // namespace tegula::python
