// One GPU as this process has opened it.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <vector>

#include "cuda/driver.h"
#include "tegula/array.h"

namespace tegula::cuda {

inline constexpr int kOldestArchitecture = 80;
inline constexpr int kMostGpus = 64;

/// The dynamic shared memory that a kernel may use: a block's limit, from the CUDA Programming
/// Guide's table of compute capabilities, less 2 KB of static memory for reductions.
constexpr int64_t most_shared_bytes(int architecture) {
  const bool is_large = architecture >= 90 && architecture < 120;
  return ((is_large ? 227 : architecture == 80 || architecture == 87 ? 163 : 99) - 2) << 10;
}

/// Pinned host memory that kernels write, so that looking at it waits for nothing.
struct MappedWord {
  /// The prelude's `report_fault_with` has this layout.
  struct Memory {
    int32_t word;
    int32_t has_values;
    std::array<int64_t, 2> values;
  };

  Memory* on_host = nullptr;
  void* on_device = nullptr;

  int32_t load() const { return std::atomic_ref(on_host->word).load(std::memory_order_relaxed); }
};

struct Gpu {
  const Driver& api;
  /// As 90 for sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  /// For stream-ordered memory. Virtual GPUs may lack them.
  bool has_pools = false;
  /// The primary context, which PyTorch, CuPy and the CUDA runtime use too.
  void* context = nullptr;
  MappedWord fault_word = {};
  MappedWord self_check_word = {};
};

/// Opens the GPU on first use, for the life of the process. Throws if it cannot be used.
const Gpu& gpu(Device device);
std::vector<const Gpu*> open_gpus();

/// How many GPUs there are. Opens none, but throws if the first cannot be used.
int usable_gpu_count();

/// Makes a GPU's context current on this thread while it lives.
class ContextScope {
 public:
  explicit ContextScope(const Gpu& gpu);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Driver& api_;
  bool pushed_ = false;
};

/// A ContextScope that also allows the calls which would otherwise break a graph capture that is in
/// progress on any stream, such as loading a module.
class RelaxedScope {
 public:
  explicit RelaxedScope(const Gpu& gpu);
  ~RelaxedScope();

 private:
  ContextScope context_;
  const Driver& api_;
  int mode_;
};

}  // namespace tegula::cuda
