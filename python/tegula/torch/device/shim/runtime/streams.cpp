#include "runtime/streams.h"

#include <algorithm>
#include <array>

#include "runtime/gpu.h"

namespace tegula::device {
namespace {

/// Id 0 is the default stream. The ordinary pool follows it, and then the urgent one.
constexpr int kPoolSize = 32, kStreamCount = 1 + 2 * kPoolSize;

// From cuda.h.
constexpr unsigned kNonBlockingStream = 1;
constexpr int kUrgentPriority = -1;

struct DeviceStreams {
  std::array<std::atomic<const Stream*>, kStreamCount> made;
  std::array<std::atomic<unsigned>, 2> handed_out;
};

std::array<DeviceStreams, kMostDevices> all_streams;
thread_local c10::DeviceIndex thread_device = 0;
thread_local std::array<uint8_t, kMostDevices> thread_stream_ids = {};

Stream* make_stream(c10::DeviceIndex index, c10::StreamId id) {
  const c10::Stream name(c10::Stream::UNSAFE, c10::Device(kDeviceType, index), id);
  if (id == 0) return new Stream(name, nullptr, nullptr);
  if (!uses_gpu()) return new Stream(name, nullptr, new Worker);
  void* handle = nullptr;
  on_gpu(index, "create a stream", [&] {
    return id > kPoolSize && driver::create_ranked_stream.exists()
               ? driver::create_ranked_stream(&handle, kNonBlockingStream, kUrgentPriority)
               : driver::create_stream(&handle, kNonBlockingStream);
  });
  return new Stream(name, handle, nullptr);
}

/// Takes no lock, so it is safe across `fork`. The loser of a race leaves an unused stream behind.
const Stream& stream_at(c10::DeviceIndex index, c10::StreamId id) {
  std::atomic<const Stream*>& slot = all_streams[index].made[id];
  const Stream* stream = slot.load(std::memory_order_acquire);
  if (stream != nullptr) return *stream;
  slot.compare_exchange_strong(stream, make_stream(index, id));
  return *slot;
}

}  // namespace

c10::DeviceIndex& current_device() { return thread_device; }

c10::DeviceIndex resolve_index(c10::DeviceIndex index) {
  const int count = device_count();
  if (index == -1) return thread_device;
  TORCH_CHECK(index >= 0 && index < count, "there is no device tegula:", int{index}, ": ",
              uses_gpu() ? c10::str("this process sees ", count, " GPU(s).")
                         : "on host memory there is only tegula:0.");
  return index;
}

const Stream& current_stream(c10::DeviceIndex index) {
  index = resolve_index(index);
  return stream_at(index, thread_stream_ids[index]);
}

const Stream& stream_of(c10::Stream id) {
  TORCH_CHECK(id.device_type() == kDeviceType && id.id() >= 0 && id.id() < kStreamCount,
              "expected a stream of the Tegula device, but got ", id);
  return stream_at(resolve_index(id.device_index()), id.id());
}

const Stream& default_stream(c10::DeviceIndex index) { return stream_at(resolve_index(index), 0); }

const Stream& pooled_stream(c10::DeviceIndex index, bool is_urgent) {
  index = resolve_index(index);
  const unsigned turn = all_streams[index].handed_out[is_urgent]++ % kPoolSize;
  return stream_at(index, 1 + (is_urgent ? kPoolSize : 0) + turn);
}

void make_current(const Stream& stream) {
  thread_stream_ids[stream.device_index()] = static_cast<uint8_t>(stream.id().id());
}

bool is_in_use(c10::DeviceIndex index) {
  return std::ranges::any_of(all_streams[index].made,
                             [](const auto& stream) { return stream != nullptr; });
}

void wait_for_device(c10::DeviceIndex index) {
  if (!uses_gpu()) return Worker::wait_for_all();
  on_gpu(index, "wait for the GPU", [] { return driver::synchronize_context(); });
}

void raise_deferred(c10::DeviceIndex index) {
  if (!uses_gpu()) return Worker::raise_deferred();
  raise_if_failed(gpu_api->take_fault(index));
}

void Stream::enqueue(std::function<void()> work) const {
  if (worker_ == nullptr) return work();
  worker_->enqueue(std::move(work));
}

bool Stream::is_idle() const { return Event(*this).has_passed(); }

void Stream::synchronize() const {
  if (worker_ != nullptr) worker_->wait(worker_->now());
  if (uses_gpu()) {
    on_gpu(device_index(), "wait for a stream",
           [&] { return driver::synchronize_stream(cuda_handle_); });
  }
  raise_deferred(device_index());
}

void order_streams(const Stream& earlier, const Stream& later) {
  if (&earlier != &later) Event(earlier).precede(later);
}

}  // namespace tegula::device
