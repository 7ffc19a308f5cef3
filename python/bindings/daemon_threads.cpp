// While Python shuts down, a daemon thread that asks for the GIL is ended with `pthread_exit`. That
// unwinds its stack, which aborts the process at our first `noexcept` frame. So the linker routes
// each call that may ask for the GIL through here (see CMakeLists.txt), and the thread sleeps until
// the process is gone, as it does by itself from Python 3.14 on.
#include <Python.h>
#include <unistd.h>

namespace {

template <typename Function, typename... Arguments>
auto call_or_sleep(Function& function, Arguments... arguments) {
  try {
    return function(arguments...);
  } catch (...) {  // Python's C functions throw nothing else
    while (true) pause();
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define TEGULA_WRAP(name, parameters, ...)                          \
  extern "C" decltype(name) __real_##name;                          \
  extern "C" auto __wrap_##name parameters {                        \
    return call_or_sleep(__real_##name __VA_OPT__(, ) __VA_ARGS__); \
  }

TEGULA_WRAP(PyEval_RestoreThread, (PyThreadState * state), state)
TEGULA_WRAP(PyGILState_Ensure, ())
TEGULA_WRAP(PyObject_Call, (PyObject * f, PyObject* args, PyObject* kwargs), f, args, kwargs)
TEGULA_WRAP(PyObject_VectorcallMethod,
            (PyObject * name, PyObject* const* args, size_t count, PyObject* names), name, args,
            count, names)
#if PY_VERSION_HEX >= 0x030b0000  // before that it is inline
TEGULA_WRAP(PyObject_Vectorcall,
            (PyObject * f, PyObject* const* args, size_t count, PyObject* names), f, args, count,
            names)
#endif
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
