#include "support/limits.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/files.h"
#include "support/text.h"

namespace tegula {
namespace {

/// The first two numbers of a file. One that is missing, or is "max", is 0.
std::array<int64_t, 2> numbers_in(const std::string& path) {
  const std::string line = read_file(path).value_or("");
  const char* const end = line.data() + line.size();
  std::array<int64_t, 2> numbers = {};
  const char* const next = std::from_chars(line.data(), end, numbers[0]).ptr;
  if (next != end) std::from_chars(next + 1, end, numbers[1]);
  return numbers;
}

void tighten(Limits& limits, const std::string& group) {
  const std::array version_1_quota = {numbers_in(group + "/cpu.cfs_quota_us")[0],
                                      numbers_in(group + "/cpu.cfs_period_us")[0]};
  for (const auto& [quota, period] : {numbers_in(group + "/cpu.max"), version_1_quota}) {
    if (quota > 0 && period > 0)
      limits.cores = static_cast<int>(std::min<int64_t>(limits.cores, (quota - 1) / period + 1));
  }
  for (const char* name : {"/memory.max", "/memory.limit_in_bytes"}) {
    if (const int64_t bytes = numbers_in(group + name)[0]; bytes > 0)
      limits.memory_bytes = std::min(limits.memory_bytes, bytes);
  }
}

}  // namespace

Limits read_limits(const std::string& membership, const std::string& root) {
  Limits limits;
  for (size_t begin = 0, end = 0; begin < membership.size(); begin = end + 1) {
    end = std::min(membership.find('\n', begin), membership.size());
    // As "4:cpu,cpuacct:/a/b", or in version 2 "0::/a/b".
    const size_t first = membership.find(':', begin) + 1, second = membership.find(':', first);
    if (first == 0 || second >= end) continue;
    const std::string controllers = membership.substr(first, second - first);
    const auto has = [&](const char* name) {
      return text(',', controllers, ',').find(text(',', name, ',')) != std::string::npos;
    };
    if (!has("") && !has("cpu") && !has("memory")) continue;
    // A container sees its own group at the top, and none of the folders below exist.
    const std::string path = membership.substr(second + 1, end - second - 1) + '/';
    for (size_t at = path.find('/'); at != std::string::npos; at = path.find('/', at + 1))
      tighten(limits, text(root, '/', controllers, path.substr(0, at)));
  }
  return limits;
}

const Limits& process_limits() {
  static const Limits limits =
      read_limits(read_file("/proc/self/cgroup").value_or(""), "/sys/fs/cgroup");
  return limits;
}

}  // namespace tegula
