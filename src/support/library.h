#pragma once

#include <dlfcn.h>

namespace tegula {

/// Sets `function` to a symbol of a `dlopen`ed library, and says whether it has one.
template <typename Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

}  // namespace tegula
