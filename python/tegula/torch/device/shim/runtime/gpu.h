// The choice of memory, and the CUDA driver's functions by name.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/Exception.h>

#include <atomic>

#include "gpu_api.h"

namespace tegula::device {

inline constexpr int kMostDevices = 64;
/// CUresults.
inline constexpr int kCudaOutOfMemory = 2, kCudaNotReady = 600;

/// In the order of `_options.py`.
enum class Memory : int { Auto, Host, Cuda };

inline const GpuApi* gpu_api = nullptr;

/// Throws if the choice is already settled, unless it is the same.
void choose_memory(Memory memory);
/// `Auto` until it is settled.
Memory settled_memory();
int device_count();

void raise_if_failed(GpuFailure failure);

/// Runs `body`, which gives a CUresult, in a GPU's context, and throws unless it is success.
template <typename Body>
void on_gpu(c10::DeviceIndex index, const char* action, const Body& body) {
  const auto run = [](const void* closure) { return (*static_cast<const Body*>(closure))(); };
  raise_if_failed(gpu_api->call(index, action, run, &body));
}

/// The same for a body that sets an address. Gives that, or null if memory has run out.
template <typename Body>
void* allocate_with(c10::DeviceIndex index, const char* action, const Body& body) {
  void* address = nullptr;
  on_gpu(index, action, [&] {
    const int status = body(&address);
    if (status != kCudaOutOfMemory) return status;
    address = nullptr;
    return 0;
  });
  return address;
}

/// Looked up at its first use, so that one which a driver lacks fails only what needs it. Call it
/// within `on_gpu`.
template <typename... Parameters>
class DriverFunction {
 public:
  constexpr explicit DriverFunction(const char* name) : name_(name) {}

  bool exists() const {
    if (address_ == nullptr) address_ = gpu_api->find(name_);
    return address_ != nullptr;
  }

  int operator()(Parameters... arguments) const {
    TORCH_CHECK(exists(), "the NVIDIA driver has no ", name_, ". Update it.");
    return reinterpret_cast<int (*)(Parameters...)>(address_.load())(arguments...);
  }

 private:
  const char* name_;
  mutable std::atomic<void*> address_ = nullptr;
};

/// Handles and device addresses are `void*`.
namespace driver {
inline const DriverFunction<void**, unsigned> create_stream("cuStreamCreate");
inline const DriverFunction<void**, unsigned, int> create_ranked_stream(
    "cuStreamCreateWithPriority");
inline const DriverFunction<void*> synchronize_stream("cuStreamSynchronize");
inline const DriverFunction<void*, void*, unsigned> stream_wait_event("cuStreamWaitEvent");
inline const DriverFunction<> synchronize_context("cuCtxSynchronize");
inline const DriverFunction<void**, unsigned> create_event("cuEventCreate");
inline const DriverFunction<void*, void*> record_event("cuEventRecord");
inline const DriverFunction<void*> query_event("cuEventQuery");
inline const DriverFunction<void*> synchronize_event("cuEventSynchronize");
inline const DriverFunction<float*, void*, void*> elapsed_time("cuEventElapsedTime");
inline const DriverFunction<void*> destroy_event("cuEventDestroy_v2");
inline const DriverFunction<void**, size_t> allocate("cuMemAlloc_v2");
inline const DriverFunction<void*> release("cuMemFree_v2");
inline const DriverFunction<void**, size_t, unsigned> allocate_pinned("cuMemHostAlloc");
inline const DriverFunction<void*> release_pinned("cuMemFreeHost");
inline const DriverFunction<size_t*, size_t*> memory_info("cuMemGetInfo_v2");
inline const DriverFunction<void*, const void*, size_t, void*> copy("cuMemcpyAsync");
}  // namespace driver

}  // namespace tegula::device
