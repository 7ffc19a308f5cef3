// A kernel may be dropped while its launches are still queued, or are part of a graph. What they
// need is kept until the GPU is known to be done with it.
//
// Nothing here waits, since waiting for a GPU breaks any capture that is in progress, and a launch
// records no event, which would slow every call. A stream is used only while a caller passes it,
// since it may be destroyed at any other time.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>
#include <thread>

#include "support/stream.h"

namespace tegula::cuda {

/// Tells one order of work from another.
struct Queue {
  int gpu;
  void* stream;
  /// Only for the handle that means each thread's own stream.
  std::thread::id thread;

  auto operator<=>(const Queue&) const = default;
};

/// Where one kernel has been launched.
class Launches {
 public:
  using Needs = std::set<std::shared_ptr<const void>>;

  explicit Launches(Needs needs) : needs_(std::move(needs)) {}
  ~Launches();

  const Needs& needs() const { return needs_; }

  /// Call after each launch, while the GPU's context is current. The first on a stream also frees
  /// what dropped kernels no longer need there. Safe from many threads.
  void note(const Stream& stream);

 private:
  Needs needs_;
  std::set<Queue> queues_;
  /// One of `queues_`, which spares most launches the lock.
  std::atomic<const Queue*> last_queue_ = nullptr;
  /// How many calls of `release_after` had begun by the last launch.
  std::atomic<int64_t> waits_before_ = 0;
  std::atomic<bool> is_captured_ = false;
};

/// `wait` must wait for every GPU, and raise any fault. Then what earlier launches needed is freed.
void release_after(const std::function<void()>& wait);

}  // namespace tegula::cuda
