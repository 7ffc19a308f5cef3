// NVRTC, NVIDIA's run-time compiler, found and loaded on first need.
#pragma once

#include <string>
#include <vector>

#include "codegen/prelude_files.h"

namespace tegula::cuda {

/// What a cubin must run on.
struct Platform {
  /// As 90 for sm_90.
  int architecture;
  /// The newest major version of CUDA that the driver supports; 0 when building for elsewhere.
  int driver_major = 0;

  auto operator<=>(const Platform&) const = default;
};

class Nvrtc {
 public:
  /// The file that TEGULA_NVRTC names, or else the first of `library_files` that serves the
  /// platform. Throws if there is none.
  static Nvrtc find(Platform platform);

  /// The version and the file, since the version does not tell patch releases apart.
  const std::string& identity() const { return identity_; }

  /// Returns the cubin. Safe from many threads.
  std::string compile(const std::string& source, std::span<const PreludeFile> headers,
                      const std::vector<std::string>& flags) const;

 private:
  static Nvrtc search(Platform platform);
  /// Returns why the library cannot serve, or nothing.
  std::string adopt(void* library, Platform platform);

  std::string identity_;
  bool has_cache_ = false;
  const char* (*error_string_)(int status);
  int (*create_)(void** program, const char* source, const char* name, int header_count,
                 const char* const* headers, const char* const* header_names);
  int (*destroy_)(void** program);
  int (*compile_)(void* program, int flag_count, const char* const* flags);
  int (*log_size_)(void* program, size_t* bytes);
  int (*log_)(void* program, char* log);
  int (*cubin_size_)(void* program, size_t* bytes);
  int (*cubin_)(void* program, char* cubin);
};

}  // namespace tegula::cuda
