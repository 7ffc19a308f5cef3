#pragma once

namespace tegula {

/// A place in C++ source. As a default argument, `Location where = Location()` is the caller's
/// line.
struct Location {
  // NOLINTNEXTLINE(google-explicit-constructor)
  Location(const char* file_name = __builtin_FILE(), int line_number = __builtin_LINE())
      : file(file_name), line(line_number) {}

  const char* file;
  int line;
};

}  // namespace tegula
