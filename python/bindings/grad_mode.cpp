#include "grad_mode.h"

namespace tegula::python {
namespace {

thread_local int forced_count = 0;

void set_grad_mode(PyObject* mode) noexcept {
  Py_XDECREF(PyObject_CallMethod(loaded_module("torch").ptr(), "set_grad_enabled", "O", mode));
}

/// None until PyTorch's import has got that far.
nb::object getter() {
  const nb::handle torch = loaded_module("torch");
  return torch.is_valid() ? nb::getattr(torch, "is_grad_enabled", nb::none()) : nb::none();
}

}  // namespace

bool is_grad_mode_off() {
  const nb::object ask = getter();
  return !ask.is_none() && ask().ptr() == Py_False;
}

std::function<bool()> no_grad_test() {
  if (getter().is_none() || is_grad_mode_off()) return {};
  return [ask = getter()] { return ask().ptr() == Py_False; };
}

GradMode::GradMode() {
  if (!was_off_) return;
  ++forced_count;
  set_grad_mode(Py_True);
}

GradMode::~GradMode() {
  if (!was_off_) return;
  set_grad_mode(Py_False);
  --forced_count;
}

bool GradMode::is_forced() { return forced_count > 0; }

}  // namespace tegula::python
