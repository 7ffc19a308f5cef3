// Process-wide counters and controls.
#pragma once

#include <cstdint>

namespace tegula {

/// This process's counts.
struct Stats {
  int64_t compiles = 0;    ///< kernels built by a compiler
  int64_t cache_hits = 0;  ///< kernels that a new plan found already built, in memory or on disk
  int64_t launches = 0;    ///< kernels run
};

Stats stats();

/// Sets how many threads CPU kernels may use. Results do not depend on it.
void set_num_threads(int64_t count);

/// The count given to `set_num_threads`, or else OpenMP's default, which PyTorch shares.
int get_num_threads();

/// Waits for all launched kernels, and throws the error of any check that failed on a GPU. CPU
/// kernels finish before their call returns.
void synchronize();

/// While one lives, this thread's calls on GPU arrays are queued on `stream`, a `cudaStream_t`,
/// instead of the legacy default stream. The stream must outlive the arrays that they return.
class CudaStreamScope {
 public:
  explicit CudaStreamScope(void* stream);
  ~CudaStreamScope();
  CudaStreamScope(const CudaStreamScope&) = delete;
  CudaStreamScope& operator=(const CudaStreamScope&) = delete;

 private:
  void* outer_;
};

/// While one lives, a kernel that this thread would have to compile is an error instead.
/// Kernels found in the cache still load.
class NoCompile {
 public:
  NoCompile();
  ~NoCompile();
  NoCompile(const NoCompile&) = delete;
  NoCompile& operator=(const NoCompile&) = delete;
};

/// While one lives, each call of a jit function on any thread first runs in the calculator. That
/// throws ErrorKind::NonFinite, before any write, at the first op that makes a NaN or an infinity.
class CheckFinite {
 public:
  CheckFinite();
  ~CheckFinite();
  CheckFinite(const CheckFinite&) = delete;
  CheckFinite& operator=(const CheckFinite&) = delete;
};

}  // namespace tegula
