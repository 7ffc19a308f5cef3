// A program's kernels as files, with what a machine needs to run them.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace tegula::codegen {

struct MachineCode {
  struct File {
    /// The `sha256` of the bytes.
    std::string digest;
    std::string bytes;
  };
  struct Entry {
    size_t file = 0;
    std::string symbol;
  };

  /// Cubins, or else shared libraries.
  bool for_gpu = false;
  /// As "x86_64" or "sm_90".
  std::string architecture;
  /// What the code needs beyond that, as "avx2".
  std::vector<std::string> features = {};
  /// Numbers the way in which a launch passes its arguments to a kernel, and gets faults and
  /// printed records back.
  int convention = 0;

  std::vector<File> files = {};
  std::vector<Entry> kernels = {};
  /// See cuda/self_check.h.
  std::optional<Entry> self_check = {};

  /// Returns the file's position. Equal files are kept once.
  size_t add_file(std::string bytes);
  /// What a file is called in an export's folder.
  std::string file_name(size_t file) const;
  /// Names an entry's code wherever it came from.
  std::string identity(const Entry& entry) const;
  /// Throws unless the convention is this one.
  void require_convention(int supported) const;
};

}  // namespace tegula::codegen
