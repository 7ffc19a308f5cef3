// What the device's operators need from its runtime: streams, memory, copies, seeds and options.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Stream.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

/// Marks a function that Python calls through ctypes.
#define TEGULA_EXPORT extern "C" __attribute__((visibility("default")))

namespace c10 {
struct GeneratorImpl;
}

namespace tegula::device {

inline constexpr c10::DeviceType kDeviceType = c10::DeviceType::PrivateUse1;

struct Options {
  std::atomic<bool> strict = false;
  std::atomic<bool> dynamic_shapes = true;
  std::atomic<bool> records_calls = false;
};
inline Options options;

/// Whether device memory is the GPUs', with device i on CUDA's GPU i. Otherwise it is the host's,
/// and there is one device. The first call settles it for the life of the process.
bool uses_gpu();

/// This thread's current device for -1. Throws if there is no such device.
c10::DeviceIndex resolve_index(c10::DeviceIndex index);

class Worker;

/// Streams last as long as the process. Work reaches one in either of two ways:
///
/// - If it has no worker, the caller does the work itself. On a GPU that means a launch on
///   `cuda_handle()`. On host memory this is the default stream, where kernels run at once.
/// - If it has one (any other stream on host memory), the caller names the memory with `uses` and
///   passes the work to `enqueue`.
class Stream {
 public:
  Stream(c10::Stream id, void* cuda_handle, Worker* worker)
      : id_(id), cuda_handle_(cuda_handle), worker_(worker) {}

  c10::Stream id() const { return id_; }
  c10::DeviceIndex device_index() const { return id_.device_index(); }
  /// A cudaStream_t. Null for the legacy default stream, and on host memory.
  void* cuda_handle() const { return cuda_handle_; }
  bool has_worker() const { return worker_ != nullptr; }

  /// Keeps device or pinned memory from reuse, once freed, until this stream's work by then has
  /// ended. Other memory is ignored.
  void uses(const c10::DataPtr& memory) const;

  /// Runs `work` on the worker, or at once if there is none. It must own no tensor or storage,
  /// whose release may need Python's lock. What a worker throws is raised by `synchronize`.
  void enqueue(std::function<void()> work) const;

  bool is_idle() const;
  /// Waits for the work so far, and raises its first error or any fault of a GPU kernel. After
  /// that, host memory that backs the device may be read and written directly.
  void synchronize() const;

 private:
  friend class Event;

  c10::Stream id_;
  void* cuda_handle_;
  Worker* worker_;
};

/// This thread's current stream on a device; -1 is its current device.
const Stream& current_stream(c10::DeviceIndex index = -1);
const Stream& stream_of(c10::Stream id);

/// For storages. It allocates on the current stream of the current device.
c10::Allocator* device_allocator();

/// Memory for work on `stream`, aligned to at least 64 bytes, and null for no bytes. It may be
/// dropped as soon as that work is queued, so it serves as workspace too. That work may
/// also call this itself, on the worker.
c10::DataPtr allocate(const Stream& stream, size_t bytes);

/// Copies in the order of `stream`, within device memory, between two devices' too.
void copy_on_device(const Stream& stream, void* to, const void* from, size_t bytes);

/// The host side may be reused as soon as these return, and holds the result, unless `non_blocking`
/// is set and it is pinned. Then the copy is only queued, and the block is kept until it ends.
/// With a worker, the caller names the device side with `uses`.
void copy_to_device(const Stream& stream, void* to, const void* host, size_t bytes,
                    bool non_blocking);
void copy_to_host(const Stream& stream, void* host, const void* from, size_t bytes,
                  bool non_blocking);

/// Makes later work on `later` wait for the work so far on `earlier`.
void order_streams(const Stream& earlier, const Stream& later);

/// While the profiler is on, the work that reaches `stream` during this object's life counts as
/// device time of the operators that this thread is in.
class Timed {
 public:
  explicit Timed(const Stream& stream, std::string_view /*name*/ = {}) {
    if (open_logs.load(std::memory_order_relaxed) > 0) begin(stream);
  }
  ~Timed() {
    if (stream_ != nullptr) end();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

  static inline std::atomic<int> open_logs = 0;

 private:
  void begin(const Stream& stream);
  void end() noexcept;

  const Stream* stream_ = nullptr;
};

/// The Philox key for one random op, which advances the generator. Null stands for the device's
/// default generator. Throws for a generator of another kind of device.
uint64_t draw_seed(c10::GeneratorImpl* generator, c10::DeviceIndex index);

/// The body of a TEGULA_EXPORT function. Gives null, or the message of what `body` threw, which
/// `_shim.call` raises in Python.
const char* for_python(const std::function<void()>& body) noexcept;

}  // namespace tegula::device
