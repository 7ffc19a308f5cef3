// A message for each thread, for interfaces that report errors as C strings. Unlike a thread_local
// string, it still works in exit handlers and in the destructors of a thread that is ending.
#pragma once

#include <string_view>

namespace tegula {

/// Replaces this thread's message, and returns `thread_message()`.
const char* set_thread_message(std::string_view message) noexcept;

/// Empty at first, and "out of memory" if the last one could not be kept. It is valid until the
/// thread sets another, or ends.
const char* thread_message() noexcept;

}  // namespace tegula
