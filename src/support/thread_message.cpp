#include "support/thread_message.h"

#include <pthread.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "support/lasting.h"

namespace tegula {
namespace {

/// A thread's copy is freed after its thread_local objects, and by the C library's own code, which
/// is still there when a plugin is not.
struct Messages {
  Messages() {
    if (pthread_key_create(&key, std::free) != 0) throw std::bad_alloc();
  }
  ~Messages() {
    std::free(pthread_getspecific(key));
    pthread_key_delete(key);
  }

  pthread_key_t key = {};
};

constexpr const char* kOutOfMemory = "out of memory";
thread_local bool is_lost = false;

}  // namespace

const char* set_thread_message(std::string_view message) noexcept {
  char* spare = strndup(message.data(), message.size());
  is_lost = true;
  try {
    const Lasting<Messages> messages;
    void* const earlier = pthread_getspecific(messages->key);
    is_lost = spare == nullptr || pthread_setspecific(messages->key, spare) != 0;
    if (!is_lost) spare = static_cast<char*>(earlier);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  }
  std::free(spare);
  return thread_message();
}

const char* thread_message() noexcept {
  if (is_lost) return kOutOfMemory;
  try {
    const void* message = pthread_getspecific(Lasting<Messages>()->key);
    return message != nullptr ? static_cast<const char*>(message) : "";
  } catch (const std::bad_alloc&) {
    return "";
  }
}

}  // namespace tegula
