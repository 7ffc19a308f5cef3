// The headers of each src/<target>/prelude, embedded by cmake/embed_prelude.cmake. The entry is
// "prelude.h".
#pragma once

#include <span>
#include <string_view>

namespace tegula {

/// Both are followed by a NUL.
struct PreludeFile {
  std::string_view name, text;
};

namespace cpu {
std::span<const PreludeFile> prelude_files();
}
namespace cuda {
std::span<const PreludeFile> prelude_files();
}

}  // namespace tegula
