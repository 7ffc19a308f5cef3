// Which C++ compiler builds the kernels.
#pragma once

#include <string>
#include <vector>

namespace tegula::cpu {

struct Toolchain {
  std::vector<std::string> command;  ///< an executable's path, then any further words of CXX
  std::string version;               ///< what `--version` prints
  std::string identity;              ///< changes whenever the command or its programs do
  bool is_clang = false;

  /// The command, then flags that make arithmetic round as written whatever the words of CXX say.
  /// They also keep out the start-up code with which a fast-math library flushes subnormals.
  std::vector<std::string> exact_command() const;
};

/// CXX as it is at this moment, else the first of g++, c++ and clang++ on PATH. CXX is one path,
/// or else words split at blanks outside quotes. The version is asked for once per identity.
Toolchain find_toolchain();

}  // namespace tegula::cpu
