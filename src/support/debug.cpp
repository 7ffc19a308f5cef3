#include "support/debug.h"

#include <cstdio>
#include <cstdlib>

namespace tegula {

bool debug_enabled(DebugLevel level) {
  const char* setting = std::getenv("TEGULA_DEBUG");
  return setting != nullptr && std::strtol(setting, nullptr, 10) >= static_cast<int>(level);
}

void debug_print(std::string_view message) {
  std::fprintf(stderr, "[tegula] %.*s\n", static_cast<int>(message.size()), message.data());
}

DebugTimer::~DebugTimer() {
  if (!debug_enabled(DebugLevel::Timings)) return;
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start_;
  std::fprintf(stderr, "[tegula] %s: %.2f ms\n", label_.c_str(), took.count());
}

}  // namespace tegula
