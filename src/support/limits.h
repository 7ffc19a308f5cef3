// How much of the machine this process may use. In a container, its control group says.
#pragma once

#include <cstdint>
#include <limits>
#include <string>

namespace tegula {

struct Limits {
  /// The quota of processor time, in cores, rounded up.
  int cores = std::numeric_limits<int>::max();
  int64_t memory_bytes = std::numeric_limits<int64_t>::max();
};

/// The tightest limits of some control groups and their ancestors, of version 1 or 2. `membership`
/// is as /proc/self/cgroup gives it, and the groups are mounted under `root`.
Limits read_limits(const std::string& membership, const std::string& root);

/// This process's, as they were at the first call.
const Limits& process_limits();

}  // namespace tegula
