// One GPU as this process has opened it.
#pragma once

#include <cstdint>
#include <vector>

#include "cuda/driver.h"
#include "tegula/array.h"

namespace tegula::cuda {

inline constexpr int kOldestArchitecture = 80;
inline constexpr int kMostGpus = 64;

struct Gpu {
  const Driver& api;
  /// As 90 for sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  /// The primary context, which PyTorch, CuPy and the CUDA runtime use too.
  void* context = nullptr;
  /// Pinned host memory, so that looking for a fault waits for nothing.
  int32_t* fault_word = nullptr;
  void* fault_word_on_device = nullptr;
};

/// Opens the GPU on first use, for the life of the process. Throws if it cannot be used.
const Gpu& gpu(Device device);
std::vector<const Gpu*> open_gpus();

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
