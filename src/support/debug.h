// TEGULA_DEBUG: 1 prints timings, 2 adds kernel source, 3 adds the IR after each pass.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace tegula {

enum class DebugLevel { Timings = 1, Source = 2, Passes = 3 };

bool debug_enabled(DebugLevel level);

/// Writes one whole message to standard error.
void debug_print(std::string_view message);

/// Prints how long it lived, when timings are on.
class DebugTimer {
 public:
  explicit DebugTimer(std::string label) : label_(std::move(label)) {}
  ~DebugTimer();
  DebugTimer(const DebugTimer&) = delete;
  DebugTimer& operator=(const DebugTimer&) = delete;

 private:
  std::string label_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace tegula
