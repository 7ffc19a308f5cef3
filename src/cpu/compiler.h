// From kernel source to callable code, through the system's C++ compiler and two caches.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "cpu/isa.h"

namespace tegula::cpu {

/// Exports hold such functions: see `kConvention` in backend.cpp before changing how they are
/// called.
using KernelFunction = int (*)(void* const* buffers, const int64_t* parameters, int64_t begin,
                               int64_t end, void* scratch);

/// Points to a KernelFunction's code, and keeps its library loaded.
using LoadedKernel = std::shared_ptr<void>;

inline KernelFunction function_of(const LoadedKernel& kernel) {
  return reinterpret_cast<KernelFunction>(kernel.get());
}

/// One kernel for each source.
///
/// A source is the text of one function, `TEGULA_KERNEL(void* const* buffers, ...) { ... }`. It
/// sees the prelude and `tegula::simd`, may call the C library but not libstdc++, and must define
/// no other name, since several kernels share a translation unit.
///
/// They are counted as `kernel_cache::find_or_build` says. Safe from many threads.
std::vector<LoadedKernel> build_kernels(const std::vector<std::string>& sources,
                                        const Features& features,
                                        const std::vector<bool>& spares = {});

struct Library {
  std::string bytes;
  /// One for each source.
  std::vector<std::string> symbols;
};

/// A shared library of just these kernels. The cache's libraries hold whatever was built together.
Library build_library(const std::vector<std::string>& sources, const Features& features,
                      const std::vector<bool>& spares = {});

}  // namespace tegula::cpu
