// The devices' streams, each thread's current ones, and events.
#pragma once

#include <chrono>
#include <memory>

#include "runtime.h"
#include "runtime/worker.h"

namespace tegula::device {

/// Unlike `resolve_index(-1)`, this does not settle the choice of memory.
c10::DeviceIndex& current_device();

const Stream& default_stream(c10::DeviceIndex index);
/// The next of a fixed pool, since nothing says when a stream is no longer used.
const Stream& pooled_stream(c10::DeviceIndex index, bool is_urgent);
void make_current(const Stream& stream);

/// Whether any of its streams has been asked for.
bool is_in_use(c10::DeviceIndex index);

/// Waits for all of a device's streams.
void wait_for_device(c10::DeviceIndex index);
/// Throws the error of work that failed after its call had returned.
void raise_deferred(c10::DeviceIndex index);

/// The point that a stream's queue had reached when this was made. Dropping one never waits.
class Event {
 public:
  explicit Event(const Stream& stream, bool is_timed = false);
  ~Event();
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;

  c10::DeviceIndex device_index() const { return stream_.device_index(); }
  bool has_passed() const;
  void wait() const;
  /// Makes later work on `stream` wait for it. For a stream that runs work at once, this waits.
  void precede(const Stream& stream) const;
  /// Both must be timed, and have passed.
  double milliseconds_until(const Event& later) const;

 private:
  using Clock = std::chrono::steady_clock;

  const Stream& stream_;
  void* cuda_handle_ = nullptr;
  Worker::Ticket ticket_ = 0;
  std::shared_ptr<Clock::time_point> time_;
};

}  // namespace tegula::device
