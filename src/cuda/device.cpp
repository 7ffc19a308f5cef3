#include "cuda/device.h"

#include <algorithm>

#include "cuda/faults.h"
#include "cuda/gpu.h"
#include "cuda/launches.h"
#include "support/fail.h"

namespace tegula::cuda {
namespace {

constexpr unsigned kEventDisableTiming = 2;

}  // namespace

bool is_capturing(const Stream& stream) {
  const Driver& api = driver();
  int status = 0;
  api.check(api.stream_is_capturing(stream.handle, &status), "query a stream");
  return status != 0;
}

void begin_call(const Stream& stream, std::span<const ir::ArrayView> arrays) {
  const Gpu& on = gpu(stream.device);
  if (has_fault(on)) {
    // The kernel may still be running, and would report the same fault to the next call too.
    const RelaxedScope scope(on);
    if (!is_capturing(stream))
      on.api.check(on.api.synchronize_stream(stream.handle), "wait for a stream");
    raise_fault(on);
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    const ir::ArrayView& array = arrays[i];
    const int size = itemsize(array.dtype);
    if ((reinterpret_cast<uintptr_t>(array.data) & (size - 1)) == 0 || array.is_empty()) continue;
    fail(ErrorKind::Value, "array argument ", i, " is ", array.dtype,
         " at an address that is not aligned to ", size,
         " bytes, which a GPU cannot access. Pass a copy");
  }
}

void* allocate(const Stream& stream, size_t bytes) {
  const Gpu& on = gpu(stream.device);
  const RelaxedScope scope(on);
  void* block = nullptr;
  const Status status = on.api.allocate_async(&block, std::max<size_t>(bytes, 1), stream.handle);
  if (status != kSuccess)
    on.api.raise(status, text("allocate ", bytes, " bytes on ", stream.device));
  return block;
}

void release(const Stream& stream, void* block) noexcept {
  try {
    const Gpu& on = gpu(stream.device);
    const RelaxedScope scope(on);
    on.api.free_async(block, stream.handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // In a forked child, or once the driver has shut down at exit, there is nothing to free.
  }
}

void copy(const Stream& stream, void* to, const void* from, size_t bytes) {
  const Gpu& on = gpu(stream.device);
  const RelaxedScope scope(on);
  if (is_capturing(stream)) {
    fail(ErrorKind::Device,
         "this call must read values back from the GPU, which cannot be captured in a CUDA graph. "
         "That is so for reference, verify, print_if and dump, and where tensor data gives the "
         "size of a result, or a bound or condition outside any parallel loop: pass that as a "
         "tg.Size, or make the call outside the capture.");
  }
  if (bytes > 0) on.api.check(on.api.copy_async(to, from, bytes, stream.handle), "copy GPU memory");
  on.api.check(on.api.synchronize_stream(stream.handle), "wait for a stream");
  raise_fault(on);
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

std::optional<double> seconds_for(const Stream& stream, const std::function<void()>& queue) {
  const Gpu& on = gpu(stream.device);
  const RelaxedScope scope(on);
  if (is_capturing(stream)) {
    queue();
    return std::nullopt;
  }
  const auto mark = [&] {
    void* handle = nullptr;
    on.api.check(on.api.create_event(&handle, 0), "create an event");
    std::unique_ptr<void, Status (*)(void*)> event(handle, on.api.destroy_event);
    on.api.check(on.api.record_event(handle, stream.handle), "record an event");
    return event;
  };
  const auto start = mark();
  queue();
  const auto end = mark();
  on.api.check(on.api.synchronize_stream(stream.handle), "wait for a stream");
  float milliseconds = 0;
  on.api.check(on.api.elapsed_time(&milliseconds, start.get(), end.get()), "time a kernel");
  return milliseconds * 1e-3;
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
    // As in `release`.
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
