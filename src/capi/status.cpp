#include "capi/status.h"

#include "support/thread_message.h"

namespace tegula::capi {
namespace {

constexpr const char* kOutOfMemory = "out of memory";

TegulaStatus status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Value:
    case ErrorKind::Derivative:
    case ErrorKind::Trace: return TEGULA_ERROR_VALUE;
    case ErrorKind::Type: return TEGULA_ERROR_TYPE;
    case ErrorKind::Index: return TEGULA_ERROR_INDEX;
    case ErrorKind::Overflow: return TEGULA_ERROR_OVERFLOW;
    case ErrorKind::ZeroDivision: return TEGULA_ERROR_ZERO_DIVISION;
    case ErrorKind::Compile: return TEGULA_ERROR_COMPILE;
    case ErrorKind::Memory: return TEGULA_ERROR_MEMORY;
    case ErrorKind::Device: return TEGULA_ERROR_DEVICE;
    case ErrorKind::File: return TEGULA_ERROR_FILE;
    case ErrorKind::Verify:
    case ErrorKind::NonFinite:
    case ErrorKind::Internal: break;
  }
  return TEGULA_ERROR_INTERNAL;
}

TegulaStatus record(ErrorKind kind, std::string_view subject, std::string_view message) noexcept {
  try {
    set_thread_message(message.starts_with('[') ? text(message)
                                                : text("[", subject, "] ", message));
  } catch (const std::exception&) {
    set_thread_message(kOutOfMemory);
  }
  return status_of(kind);
}

}  // namespace

TegulaStatus record_error(std::string_view subject) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return record(error.kind(), subject, error.what());
  } catch (const std::bad_alloc&) {
    return record(ErrorKind::Memory, subject, kOutOfMemory);
  } catch (const std::length_error&) {
    return record(ErrorKind::Memory, subject, kOutOfMemory);
  } catch (const std::exception& error) {
    return record(ErrorKind::Internal, subject, error.what());
  } catch (...) {
    return record(ErrorKind::Internal, subject, "an unknown exception. This is a bug in Tegula");
  }
}

}  // namespace tegula::capi

const char* tegula_last_error() { return tegula::thread_message(); }
