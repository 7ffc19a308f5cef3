#pragma once

#include <pthread.h>

#include <mutex>

namespace tegula {

/// Makes `fork` wait for `mutex`, so that a child never inherits it locked or its data half
/// changed. Call once, at load. No thread may hold two such mutexes at a time.
template <std::mutex& mutex>
bool hold_across_fork() {
  const auto unlock = [] { mutex.unlock(); };
  return pthread_atfork([] { mutex.lock(); }, unlock, unlock) == 0;
}

}  // namespace tegula
