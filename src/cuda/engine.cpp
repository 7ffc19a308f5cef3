#include "cuda/engine.h"

#include <algorithm>

#include "cuda/cublas.h"
#include "cuda/device.h"
#include "cuda/faults.h"
#include "cuda/gpu.h"
#include "cuda/graph.h"
#include "support/fail.h"

namespace tegula::cuda {
namespace {

/// Each function leaves the thread's current context as it was. A stream that is being captured in
/// a graph cannot be waited for.
class CudaEngine final : public codegen::Engine {
 public:
  bool shares_host_memory() const override { return false; }

  void begin_call(const Stream& stream, std::span<const ir::ArrayView> arrays) const override {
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

  void* allocate(const Stream& stream, size_t bytes) const override {
    const Gpu& on = gpu(stream.device);
    const RelaxedScope scope(on);
    void* block = nullptr;
    if (!on.has_pools && is_capturing(stream)) {
      fail(ErrorKind::Device, stream.device,
           " has no memory pools, so a call that allocates cannot be captured in a CUDA graph. "
           "Pass PyTorch's tensors, whose allocator can be.");
    }
    bytes = std::max<size_t>(bytes, 1);
    const Status status = on.has_pools ? on.api.allocate_async(&block, bytes, stream.handle)
                                       : on.api.allocate(&block, bytes);
    if (status != kSuccess)
      on.api.raise(status, text("allocate ", bytes, " bytes on ", stream.device));
    return block;
  }

  void release(const Stream& stream, void* block) const noexcept override {
    try {
      const Gpu& on = gpu(stream.device);
      const RelaxedScope scope(on);
      if (on.has_pools) {
        on.api.free_async(block, stream.handle);
      } else {
        on.api.synchronize_stream(stream.handle);
        on.api.free(block);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // In a forked child, or once the driver has shut down at exit, there is nothing to free.
    }
  }

  void copy(const Stream& stream, void* to, const void* from, size_t bytes) const override {
    const Gpu& on = gpu(stream.device);
    const RelaxedScope scope(on);
    if (is_capturing(stream)) {
      fail(
          ErrorKind::Device,
          "this call must read values back from the GPU, which cannot be captured in a CUDA graph. "
          "That is so for reference, verify, print_if and dump, and where tensor data gives the "
          "size of a result, or a bound or condition outside any parallel loop: pass that as a "
          "tg.Size, or make the call outside the capture.");
    }
    if (bytes > 0)
      on.api.check(on.api.copy_async(to, from, bytes, stream.handle), "copy GPU memory");
    on.api.check(on.api.synchronize_stream(stream.handle), "wait for a stream");
    raise_fault(on);
  }

  void wait(const Stream& stream) const override { copy(stream, nullptr, nullptr, 0); }

  std::optional<codegen::Timing> time(const Stream& stream, int /*most_threads*/,
                                      const std::function<void(TimeSpan*)>& launch) const override {
    const Gpu& on = gpu(stream.device);
    const RelaxedScope scope(on);
    if (is_capturing(stream)) {
      launch(nullptr);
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
    launch(nullptr);
    const auto end = mark();
    on.api.check(on.api.synchronize_stream(stream.handle), "wait for a stream");
    float milliseconds = 0;
    on.api.check(on.api.elapsed_time(&milliseconds, start.get(), end.get()), "time a kernel");
    codegen::Timing timing;
    timing.whole.end();
    timing.whole.start_ns = timing.whole.end_ns - static_cast<int64_t>(milliseconds * 1e6);
    return timing;
  }

  /// A caller's capture takes the launches themselves.
  bool can_replay(const Stream& stream) const override {
    const ContextScope scope(gpu(stream.device));
    return !is_capturing(stream);
  }

  std::unique_ptr<codegen::Graph> new_graph(Device device) const override {
    return std::make_unique<Graph>(device);
  }

  const codegen::MatmulLibrary* library() const override { return &matmul_library(); }
};

constexpr CudaEngine kEngine;

}  // namespace

const codegen::Engine& engine() { return kEngine; }

}  // namespace tegula::cuda
