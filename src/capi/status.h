// Keeps exceptions on this side of the C API.
#pragma once

#include "support/fail.h"
#include "tegula/c_api.h"

namespace tegula::capi {

/// Notes the exception being handled as this thread's last error. A message that names no op gets
/// `subject`.
TegulaStatus record_error(std::string_view subject) noexcept;

template <typename Action>
TegulaStatus guarded(std::string_view subject, const Action& action) noexcept {
  try {
    action();
    return TEGULA_OK;
  } catch (...) {
    return record_error(subject);
  }
}

/// What one of the caller's pointers leads to.
template <typename T>
T& required(T* pointer, std::string_view name) {
  if (pointer == nullptr) fail(ErrorKind::Value, name, " must not be null");
  return *pointer;
}

}  // namespace tegula::capi
