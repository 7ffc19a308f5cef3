#include "support/debug.h"

#include <cstdio>
#include <cstdlib>

#include "support/float_environment.h"
#include "support/text.h"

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
  const DefaultFloatEnvironment environment;
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start_;
  debug_print(text(label_, ": ", fixed(took.count(), 2), " ms"));
}

}  // namespace tegula
