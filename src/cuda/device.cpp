#include "cuda/device.h"

#include "cuda/faults.h"
#include "cuda/gpu.h"
#include "cuda/launches.h"
#include "support/fail.h"

namespace tegula::cuda {

bool is_capturing(const Stream& stream) {
  const Driver& api = driver();
  int status = 0;
  api.check(api.stream_is_capturing(stream.handle, &status), "query a stream");
  return status != 0;
}

void synchronize() {
  release_after([] {
    const std::vector<const Gpu*> gpus = open_gpus();
    for (const Gpu* each : gpus) {
      const ContextScope scope(*each);
      each->api.check(each->api.synchronize_context(), "wait for the GPU");
    }
    for (const Gpu* each : gpus) raise_fault(*each);
  });
}

void wait_quietly(Device device) noexcept {
  try {
    const Gpu& on = gpu(device);
    const RelaxedScope scope(on);
    on.api.synchronize_context();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // In a forked child, or once the driver has shut down at exit, nothing is running.
  }
}

void call_when_done(const Stream& stream, void (*function)(void*)) {
  const Gpu& on = gpu(stream.device);
  const ContextScope scope(on);
  if (!is_capturing(stream))
    on.api.check(on.api.launch_on_host(stream.handle, function, nullptr), "queue a call");
}

Event::Event(const Stream& stream) : device_(stream.device) {
  const Gpu& on = gpu(device_);
  const RelaxedScope scope(on);
  on.api.check(on.api.create_event(&handle_, kEventDisableTiming), "create an event");
  const Status status = on.api.record_event(handle_, stream.handle);
  if (status != kSuccess) on.api.destroy_event(handle_);
  on.api.check(status, "record an event");
}

Event::~Event() {
  try {
    const Gpu& on = gpu(device_);
    const RelaxedScope scope(on);
    on.api.destroy_event(handle_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // In a forked child, or once the driver has shut down at exit, there is nothing to destroy.
  }
}

bool Event::has_passed() const {
  if (!driver_is_usable()) return true;
  const Gpu& on = gpu(device_);
  const RelaxedScope scope(on);
  return on.api.query_event(handle_) != kNotReady;
}

void Event::precede(void* stream) const {
  const Gpu& on = gpu(device_);
  const ContextScope scope(on);
  on.api.check(on.api.stream_wait_event(stream, handle_, 0), "order two streams");
}

}  // namespace tegula::cuda
