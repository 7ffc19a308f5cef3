#pragma once

#include <stdexcept>
#include <string>

namespace tegula {

/// What went wrong. Python raises a subclass of `tg.Error` and of the fitting built-in for each.
enum class ErrorKind {
  Value,         ///< a bad shape, size, option or array
  Type,          ///< a bad dtype or argument type
  Index,         ///< a dim or an index out of range
  Overflow,      ///< an integer that does not fit its dtype
  ZeroDivision,  ///< integer division by zero
  Trace,         ///< code that tracing cannot record faithfully
  Compile,       ///< no compiler, an unusable cache, or a compile under `NoCompile`
  Verify,        ///< a pass or a kernel disagrees with the calculator
  Memory,        ///< an allocation failed
  Device,        ///< no driver, a GPU that cannot be used, or an error from CUDA
  File,          ///< an unreadable export, or a file or standard output that cannot be written
  Internal,      ///< a bug in Tegula
  NonFinite,     ///< an op made a NaN or an infinity under `CheckFinite`
  Derivative,    ///< a gradient that cannot be derived, and has no rule
};

/// Every error that Tegula throws.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace tegula
