// From kernel source to a cubin, through NVRTC and two caches. None of it needs a GPU.
#pragma once

#include <array>
#include <atomic>

#include "cuda/gpu.h"
#include "cuda/nvrtc.h"

namespace tegula::cuda {

struct Cubin {
  std::string symbol;
  std::string bytes;
  int architecture;
  /// By GPU, the CUfunction; null until the first launch there.
  std::array<std::atomic<void*>, kMostGpus> functions = {};

  /// Loads the kernel on first use, and allows it that much dynamic shared memory.
  void* function(Device device, int64_t shared_bytes);
};

/// One cubin for each source, valid until the process ends.
///
/// A source is the text of one kernel, `TEGULA_KERNEL(threads, words) { ... }`. It sees the prelude
/// and is placed in `tegula::simt`.
///
/// Each distinct kernel counts as one compile or one cache hit. Safe from many threads.
std::vector<Cubin*> build_kernels(const std::vector<std::string>& sources, Platform platform);

}  // namespace tegula::cuda
