// Waiting for GPUs, and ordering their streams. Each function leaves the thread's current context
// as it was.
#pragma once

#include "support/stream.h"

namespace tegula::cuda {

/// Whether work on the stream goes into a graph. The GPU's context must be current.
bool is_capturing(const Stream& stream);

/// Waits for each GPU that this process has used, and raises any fault.
void synchronize();

/// Waits for all of one GPU's streams, before memory is freed. It raises nothing.
void wait_quietly(Device device) noexcept;

/// Has a thread of the driver call `function`, which must not use CUDA, after the work that is on
/// the stream now. Nothing happens during a capture.
void call_when_done(const Stream& stream, void (*function)(void*));

/// The point that a stream's queue had reached when this was made.
class Event {
 public:
  explicit Event(const Stream& stream);
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  bool has_passed() const;
  /// Makes later work on another stream of the same GPU wait for it.
  void precede(void* stream) const;

 private:
  Device device_;
  void* handle_ = nullptr;
};

}  // namespace tegula::cuda
