#pragma once

#include <dlfcn.h>

#include <memory>
#include <string>
#include <string_view>

namespace tegula {

struct LoadedLibrary {
  /// For `dlsym`; its last holder closes it. If it is null, `complaint` says why.
  std::shared_ptr<void> handle;
  std::string complaint = {};
};

/// Loads a shared library from a private copy of its bytes. One that is mapped from a file crashes
/// the process when that is written over, as by `cp`, or is removed on a network file system.
/// /proc/self/maps shows it as `name`. `flags` are further ones for `dlopen`.
LoadedLibrary load_library(const std::string& name, std::string_view bytes, int flags = 0);

/// Sets `function` to a symbol of a `dlopen`ed library, and says whether it has one.
template <typename Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace tegula
