#pragma once

#include <string_view>

#include "support/text.h"
#include "tegula/error.h"
#include "tegula/location.h"

namespace tegula {

/// Throws the user's error.
template <typename... Parts>
[[noreturn]] void fail(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, text(parts...));
}

/// Throws an error that says it is our bug, and where.
[[noreturn]] void bug(std::string_view what, Location where = Location());

/// Checks one of our own invariants, in every build.
inline void ensure(bool holds, std::string_view what, Location where = Location()) {
  if (!holds) bug(what, where);
}

}  // namespace tegula
