#include "interpreter.h"

#include <frameobject.h>

#include <array>
#include <utility>

#include "slots.h"

#if PY_VERSION_HEX >= 0x03100000
#error "Tegula follows the instructions of Python 3.10 to 3.15. Use one of those versions."
#endif

// Python has no public way to see the stack.
#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030e0000
#include <internal/pycore_frame.h>
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030b0000
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE

namespace tegula::python {
namespace {

PyFrameObject* as_frame(nb::handle frame) { return reinterpret_cast<PyFrameObject*>(frame.ptr()); }

/// False if it has set an exception.
template <typename Action>
bool succeeds(const Action& action) noexcept {
  const nb::object result = nb::steal(as_slot([&] {
    action();
    return nb::none();
  }));
  return result.is_valid();
}

/// A trace or profile function, as a thread has it.
struct Callback {
  Py_tracefunc function = nullptr;
  nb::object argument;
};

/// Null before Python 3.12.
nb::handle monitoring() { return PySys_GetObject("monitoring"); }

/// Sets which events a debugger that uses `sys.monitoring` gets, and gives those that it got.
int exchange_debugger_events(int events) {
  constexpr int kDebugger = 0;
  if (!monitoring().is_valid() || monitoring().attr("get_tool")(kDebugger).is_none()) return 0;
  const int before = nb::cast<int>(monitoring().attr("get_events")(kDebugger));
  monitoring().attr("set_events")(kDebugger, events);
  return before;
}

/// Python reports nothing that a trace function does, such as a call typed at a debugger's prompt.
/// This lifts that rule while it lives, and keeps the debugger from being told instead.
class OutsideDebugger {
 public:
  OutsideDebugger() : thread_(PyThreadState_Get()), depth_(std::exchange(thread_->tracing, 0)) {
    if (depth_ == 0) return;
    trace_ = {thread_->c_tracefunc, nb::borrow(thread_->c_traceobj)};
    PyEval_SetTrace(nullptr, nullptr);
    debugger_events_ = exchange_debugger_events(0);
  }
  ~OutsideDebugger() {
    if (depth_ == 0) return;
    thread_->tracing = depth_;
    const nb::error_scope kept;
    if (!succeeds([&] { exchange_debugger_events(debugger_events_); })) PyErr_Clear();
    PyEval_SetTrace(trace_.function, trace_.argument.ptr());
  }
  OutsideDebugger(const OutsideDebugger&) = delete;
  OutsideDebugger& operator=(const OutsideDebugger&) = delete;

 private:
  PyThreadState* thread_;
  int depth_;
  Callback trace_;
  int debugger_events_ = 0;
};

thread_local Observer* current_observer = nullptr;

}  // namespace

nb::handle variable_of(nb::handle frame, int slot) {
#if PY_VERSION_HEX >= 0x030e0000
  // The two low bits are a tag. Both are set for an integer, and an empty slot has no others.
  const uintptr_t bits = as_frame(frame)->f_frame->localsplus[slot].bits;
  return (bits & 3) == 3 ? nullptr : reinterpret_cast<PyObject*>(bits & ~uintptr_t{3});
#elif PY_VERSION_HEX >= 0x030b0000
  return as_frame(frame)->f_frame->localsplus[slot];
#else
  return as_frame(frame)->f_localsplus[slot];
#endif
}

nb::handle operand_of(nb::handle frame, [[maybe_unused]] int depth, int distance) {
#if PY_VERSION_HEX >= 0x030c0000
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(as_frame(frame))));
  const int top = reinterpret_cast<PyCodeObject*>(code.ptr())->co_nlocalsplus + depth;
  return variable_of(frame, top - 1 - distance);
#elif PY_VERSION_HEX >= 0x030b0000
  return variable_of(frame, as_frame(frame)->f_frame->stacktop - 1 - distance);
#else
  return as_frame(frame)->f_valuestack[as_frame(frame)->f_stackdepth - 1 - distance];
#endif
}

const uint64_t* version_of_dict(nb::handle dict) {
#if PY_VERSION_HEX >= 0x030c0000
  // This release does not report that an instance's attribute was assigned.
  if (Py_Version >> 8 == 0x030d00) return nullptr;
  // Dicts that share a version only cause needless checks.
  static std::array<uint64_t, 4093> versions;
  static constexpr auto kVersionOf = [](PyObject* watched) {
    return &versions[reinterpret_cast<uintptr_t>(watched) % versions.size()];
  };
  static const int watcher =
      PyDict_AddWatcher([](PyDict_WatchEvent, PyObject* watched, PyObject*, PyObject*) {
        ++*kVersionOf(watched);
        return 0;
      });
  if (watcher >= 0 && PyDict_Watch(watcher, dict.ptr()) == 0) return kVersionOf(dict.ptr());
  // Python has room for only a few watchers.
  PyErr_Clear();
  return nullptr;
#else
  return &reinterpret_cast<PyDictObject*>(dict.ptr())->ma_version_tag;
#endif
}

#if PY_VERSION_HEX >= 0x030c0000

/// A tool of `sys.monitoring`. Its events come from all threads while any is observed.
class Observing::Hook {
 public:
  Hook() {
    if (hook_count == 0) claim_tool();
    ++hook_count;
    current = this;
  }
  ~Hook() {
    current = nullptr;
    if (--hook_count > 0) return;
    const nb::error_scope kept;
    if (!succeeds(free_tool)) PyErr_Clear();
  }

 private:
  static void claim_tool() {
    static PyMethodDef method = {"report_instruction",
                                 reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(report)),
                                 METH_FASTCALL, nullptr};
    // The others are set aside for debuggers, coverage, profilers and optimisers.
    tool = monitoring().attr("get_tool")(4).is_none() ? 4 : 3;
    const nb::object event = monitoring().attr("events").attr("INSTRUCTION");
    monitoring().attr("use_tool_id")(tool, "tegula");
    monitoring().attr("register_callback")(tool, event, checked(PyCFunction_New(&method, nullptr)));
    monitoring().attr("set_events")(tool, event);
  }

  static void free_tool() {
    monitoring().attr("set_events")(tool, 0);
    monitoring().attr("free_tool_id")(tool);
  }

  static PyObject* report(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t /*count*/) {
    if (current == nullptr) Py_RETURN_NONE;
    return as_slot([&] {
      const nb::handle frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
      if (!frame.is(current->last_frame_)) {
        current->is_followed_ = current_observer->follows(frame);
        current->last_frame_ = nb::borrow(frame);
      }
      if (current->is_followed_)
        current_observer->before_instruction(frame, nb::cast<int>(nb::handle(arguments[1])));
      return nb::none();
    });
  }

  static inline thread_local Hook* current = nullptr;
  // Python's lock guards these two.
  static inline int hook_count = 0;
  static inline int tool = 0;

  OutsideDebugger outside_;
  nb::object last_frame_;
  bool is_followed_ = false;
};

#else

/// Stands in front of the thread's trace function. It stands in front of the profile function too,
/// so that it learns at once when `sys.settrace` has displaced it.
class Observing::Hook {
 public:
  Hook() {
    current = this;
    step_in_front();
  }
  ~Hook() {
    const nb::error_scope kept;
    if (thread_->c_tracefunc == trace)
      PyEval_SetTrace(trace_, nb::borrow(thread_->c_traceobj).ptr());
    if (thread_->c_profilefunc == profile)
      PyEval_SetProfile(profile_, nb::borrow(thread_->c_profileobj).ptr());
    current = nullptr;
  }

 private:
  /// Their arguments stay, since those are what `sys.gettrace` and `sys.getprofile` give.
  void step_in_front() {
    if (thread_->c_tracefunc == trace && thread_->c_profilefunc == profile) return;
    const nb::error_scope kept;
    if (thread_->c_tracefunc != trace) {
      trace_ = thread_->c_tracefunc;
      PyEval_SetTrace(trace, nb::borrow(thread_->c_traceobj).ptr());
    }
    if (thread_->c_profilefunc != profile) {
      profile_ = thread_->c_profilefunc;
      PyEval_SetProfile(profile, nb::borrow(thread_->c_profileobj).ptr());
    }
  }

  static int forward(Py_tracefunc next, PyObject* argument, PyFrameObject* frame, int event,
                     PyObject* detail) {
    const int status = next == nullptr ? 0 : next(argument, frame, event, detail);
    current->step_in_front();
    return status;
  }

  static int profile(PyObject* argument, PyFrameObject* frame, int event, PyObject* detail) {
    return forward(current->profile_, argument, frame, event, detail);
  }

  static int trace(PyObject* argument, PyFrameObject* frame, int event, PyObject* detail) {
    const nb::handle object = reinterpret_cast<PyObject*>(frame);
    if (event == PyTrace_OPCODE) {
      return succeeds([&] { current_observer->before_instruction(object, offset_of(frame)); }) ? 0
                                                                                               : -1;
    }
    // A generator may be resumed when no one is observing.
    if (event == PyTrace_RETURN) frame->f_trace_opcodes = 0;
    if (forward(current->trace_, argument, frame, event, detail) != 0) return -1;
    if (event != PyTrace_CALL) return 0;
    return succeeds([&] { frame->f_trace_opcodes = current_observer->follows(object); }) ? 0 : -1;
  }

  static int offset_of(PyFrameObject* frame) {
#if PY_VERSION_HEX >= 0x030b0000
    return PyFrame_GetLasti(frame);
#else
    return 2 * frame->f_lasti;
#endif
  }

  static inline thread_local Hook* current = nullptr;

  OutsideDebugger outside_;
  PyThreadState* thread_ = PyThreadState_Get();
  Py_tracefunc trace_ = nullptr;
  Py_tracefunc profile_ = nullptr;
};

#endif

Observing::Observing(Observer& observer) : hook_(std::make_unique<Hook>()) {
  current_observer = &observer;
}

Observing::~Observing() {
  hook_.reset();
  current_observer = nullptr;
}

Observer* Observing::current() { return current_observer; }

}  // namespace tegula::python
