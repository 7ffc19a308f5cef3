// From kernel source to a cubin, through NVRTC and two caches. None of it needs a GPU.
#pragma once

#include <array>
#include <atomic>
#include <memory>

#include "cuda/gpu.h"
#include "cuda/nvrtc.h"

namespace tegula::cuda {

/// It is unloaded from each GPU when it ends, so it must outlive its launches; see launches.h.
class Cubin {
 public:
  Cubin(std::string symbol, std::string bytes, int architecture)
      : symbol(std::move(symbol)), bytes(std::move(bytes)), architecture_(architecture) {}
  ~Cubin();

  /// The CUfunction. Loads the kernel on first use, and allows it that much dynamic shared memory.
  void* function(Device device, int64_t shared_bytes);
  int architecture() const { return architecture_; }

  const std::string symbol;
  const std::string bytes;

 private:
  struct Loaded {
    std::atomic<void*> function = nullptr;
    void* module = nullptr;
  };

  int architecture_;
  /// By GPU.
  std::array<Loaded, kMostGpus> loaded_;
};

/// One cubin for each source.
///
/// A source is the text of one kernel, `TEGULA_KERNEL(threads, words) { ... }`. It sees the prelude
/// and is placed in `tegula::simt`.
///
/// They are counted as `kernel_cache::find_or_build` says. Safe from many threads.
std::vector<std::shared_ptr<Cubin>> build_kernels(const std::vector<std::string>& sources,
                                                  Platform platform,
                                                  const std::vector<bool>& spares = {});

}  // namespace tegula::cuda
