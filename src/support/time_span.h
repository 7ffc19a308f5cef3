#pragma once

#include <cstdint>

namespace tegula {

/// When one thread did something, on the monotonic clock.
struct TimeSpan {
  int64_t start_ns = 0;
  int64_t end_ns = 0;
  /// The system's number for the thread that called `end`.
  int thread = 0;

  void start();
  void end();
  double seconds() const { return static_cast<double>(end_ns - start_ns) * 1e-9; }
};

}  // namespace tegula
