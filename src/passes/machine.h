// A processor as plain data. It is read from the hardware, or given by name.
#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace tegula::passes {

/// Instruction-set extensions, as the compiler's flags spell them.
using Features = std::set<std::string, std::less<>>;

struct Machine {
  Features features;
  /// On a GPU, the multiprocessors.
  int cores;
  /// The 32-bit elements that one instruction works on.
  int lanes;
  int64_t line_bytes;
  /// The largest cache that each core has to itself, and the one that all share.
  int64_t own_cache_bytes, shared_cache_bytes;
};

}  // namespace tegula::passes
