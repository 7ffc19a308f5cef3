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
  /// The file that TEGULA_NVRTC names. Otherwise the first that serves the platform among: one that
  /// is already loaded, those in the folders given to `search_folder`, in CUDA_HOME or CUDA_PATH,
  /// on the loader's path, and in /usr/local/cuda. Throws if there is none.
  static const Nvrtc& find(Platform platform);
  /// Python passes in the folders of NVIDIA's PyPI packages.
  static void search_folder(std::string folder);

  /// The version and the file, since the version does not tell patch releases apart.
  const std::string& identity() const { return identity_; }

  /// Returns the cubin. Safe from many threads.
  std::string compile(const std::string& source, std::span<const PreludeFile> headers,
                      const std::vector<std::string>& flags) const;

 private:
  static Nvrtc search(Platform platform, const std::vector<std::string>& package_folders);
  /// Returns why the library cannot serve, or nothing.
  std::string adopt(void* library, Platform platform);

  std::string identity_;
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
