#pragma once

#include <span>
#include <string_view>

namespace tegula::cpu {

struct PreludeFile {
  std::string_view name, text;
};

/// The headers of src/cpu/prelude, embedded by cmake/embed_prelude.cmake. The entry is "prelude.h".
std::span<const PreludeFile> prelude_files();

}  // namespace tegula::cpu
