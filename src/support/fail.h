#pragma once

#include <source_location>
#include <string_view>

#include "support/text.h"
#include "tegula/error.h"

namespace tegula {

/// Throws the user's error.
template <typename... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

/// Throws an error that says it is our bug, and where.
[[noreturn]] void bug(std::string_view what,
                      std::source_location where = std::source_location::current());

/// Checks one of our own invariants, in every build.
inline void ensure(bool holds, std::string_view what,
                   std::source_location where = std::source_location::current()) {
  if (!holds) bug(what, where);
}

}  // namespace tegula
