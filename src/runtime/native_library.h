// Builds a shared library from C++ files on this machine, for code that must match a library of the
// user's, such as PyTorch. Objects and the result are kept in the kernel cache.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tegula {

struct NativeLibrary {
  struct Unit {
    /// Compiled together, as if each included the one before.
    std::vector<std::string> files;
    /// Changes whenever their text does, or that of anything they include.
    std::string fingerprint;
  };

  /// For messages, as in "the PyTorch device".
  std::string title;
  std::vector<Unit> units;
  std::vector<std::string> compile_flags;
  std::vector<std::string> link_flags;
  /// Come after the compile flags but are in no key, so the fingerprints must cover them.
  std::vector<std::string> include_folders;
};

/// Gives a `dlopen` handle, which stays open. If anything must be compiled, calls `announce` first.
/// Of the processes that share a cache, one builds at a time, and the others use its result.
void* load_native_library(const NativeLibrary& library, const std::function<void()>& announce);

}  // namespace tegula
