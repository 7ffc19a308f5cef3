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

/// A test holds this against NVIDIA's header.
struct NvrtcApi {
  int (*version)(int* major, int* minor);
  int (*count_architectures)(int* count);
  int (*list_architectures)(int* architectures);
  const char* (*error_string)(int status);
  int (*create)(void** program, const char* source, const char* name, int header_count,
                const char* const* headers, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int flag_count, const char* const* flags);
  int (*log_size)(void* program, size_t* bytes);
  int (*log)(void* program, char* log);
  int (*cubin_size)(void* program, size_t* bytes);
  int (*cubin)(void* program, char* cubin);
};

/// Each symbol, with the member that holds it.
#define TEGULA_NVRTC_FUNCTIONS(X)                   \
  X(nvrtcVersion, version)                          \
  X(nvrtcGetNumSupportedArchs, count_architectures) \
  X(nvrtcGetSupportedArchs, list_architectures)     \
  X(nvrtcGetErrorString, error_string)              \
  X(nvrtcCreateProgram, create)                     \
  X(nvrtcDestroyProgram, destroy)                   \
  X(nvrtcCompileProgram, compile)                   \
  X(nvrtcGetProgramLogSize, log_size)               \
  X(nvrtcGetProgramLog, log)                        \
  X(nvrtcGetCUBINSize, cubin_size)                  \
  X(nvrtcGetCUBIN, cubin)

class Nvrtc {
 public:
  /// The file that TEGULA_NVRTC names, or else the first of `library_files` that serves the
  /// platform. Throws if there is none.
  static Nvrtc find(Platform platform);

  /// The version and the file, since the version does not tell patch releases apart.
  const std::string& identity() const { return identity_; }

  /// What to build for: the platform's, or the nearest earlier one of its family, whose code it
  /// runs.
  int architecture() const { return architecture_; }

  /// Returns the cubin. Safe from many threads.
  std::string compile(const std::string& source, std::span<const PreludeFile> headers,
                      const std::vector<std::string>& flags) const;

 private:
  static Nvrtc search(Platform platform);
  /// Returns why the library cannot serve, or nothing.
  std::string adopt(void* library, Platform platform);

  std::string identity_;
  int architecture_ = 0;
  bool has_cache_ = false;
  NvrtcApi api_;
};

}  // namespace tegula::cuda
