#include "support/time_span.h"

#include <unistd.h>

#include <ctime>

namespace tegula {
namespace {

int64_t now_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

void TimeSpan::start() { start_ns = now_ns(); }

void TimeSpan::end() {
  end_ns = now_ns();
  thread = gettid();
}

}  // namespace tegula
