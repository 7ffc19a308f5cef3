#include "cuda/driver.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <mutex>

#include "support/fail.h"
#include "support/files.h"
#include "support/library.h"

namespace tegula::cuda {
namespace {

constexpr int kOldestVersion = 12000;
constexpr std::string_view kForkAdvice =
    "CUDA does not work in a process that was forked after its parent had used CUDA. Start workers "
    "with the 'spawn' or 'forkserver' method.";

std::atomic<const Driver*> loaded = nullptr;
/// Set before the mutex is taken, so that a child which may have inherited it locked is refused.
std::atomic<bool> started = false;
std::atomic<bool> forked = false;
std::mutex mutex;

[[maybe_unused]] const bool fork_safe =
    pthread_atfork(nullptr, nullptr, [] { forked = started.load(); }) == 0;

void* open_library() {
  const std::string chosen = environment_variable("TEGULA_CUDA_DRIVER");
  void* library = dlopen(chosen.empty() ? "libcuda.so.1" : chosen.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library != nullptr) return library;
  fail(ErrorKind::Device, "cannot load the NVIDIA driver (", dlerror(),
       "). Install it, start a container with access to the GPU, or set TEGULA_CUDA_DRIVER to the "
       "path of libcuda.so.1.");
}

Driver load(void* library) {
  const auto find = [&](const char* name, auto& function) {
    if (find_symbol(library, name, function)) return;
    fail(ErrorKind::Device, "the NVIDIA driver has no ", name,
         ". Update it to one that supports CUDA 12 or later.");
  };
  Driver api{};
  api.library = library;
  find("cuInit", api.init);
  find("cuDriverGetVersion", api.get_version);
  find("cuGetErrorName", api.get_error_name);
  find("cuGetErrorString", api.get_error_string);
  find("cuDeviceGetCount", api.device_count);
  find("cuDeviceGet", api.device_get);
  find("cuDeviceGetAttribute", api.device_attribute);
  find("cuDevicePrimaryCtxRetain", api.retain_primary_context);
  find("cuCtxGetCurrent", api.current_context);
  find("cuCtxPushCurrent_v2", api.push_context);
  find("cuCtxPopCurrent_v2", api.pop_context);
  find("cuCtxSynchronize", api.synchronize_context);
  find("cuThreadExchangeStreamCaptureMode", api.exchange_capture_mode);
  find("cuStreamCreate", api.create_stream);
  find("cuStreamDestroy_v2", api.destroy_stream);
  find("cuStreamIsCapturing", api.stream_is_capturing);
  find("cuStreamSynchronize", api.synchronize_stream);
  find("cuStreamWaitEvent", api.stream_wait_event);
  find("cuEventCreate", api.create_event);
  find("cuEventRecord", api.record_event);
  find("cuEventElapsedTime", api.elapsed_time);
  find("cuEventQuery", api.query_event);
  find("cuEventDestroy_v2", api.destroy_event);
  find("cuModuleLoadData", api.load_module);
  find("cuModuleUnload", api.unload_module);
  find("cuModuleGetFunction", api.module_function);
  find("cuFuncSetAttribute", api.set_function_attribute);
  find("cuLaunchKernel", api.launch);
  find("cuMemHostAlloc", api.allocate_pinned);
  find("cuMemHostGetDevicePointer_v2", api.pinned_device_address);
  find("cuDeviceGetDefaultMemPool", api.default_pool);
  find("cuMemPoolGetAttribute", api.get_pool_attribute);
  find("cuMemPoolSetAttribute", api.set_pool_attribute);
  find("cuMemAllocAsync", api.allocate_async);
  find("cuMemFreeAsync", api.free_async);
  find("cuMemcpyAsync", api.copy_async);

  const Status status = api.init(0);
  // What the driver says when another library used CUDA before the fork.
  if (status == kNotInitialized) fail(ErrorKind::Device, kForkAdvice);
  api.check(status, "start CUDA (check nvidia-smi and CUDA_VISIBLE_DEVICES)");
  api.check(api.get_version(&api.version), "read the driver's version");
  if (api.version < kOldestVersion) {
    fail(ErrorKind::Device, "the NVIDIA driver supports only CUDA ", api.version / 1000,
         ". Update it to one that supports CUDA 12 or later.");
  }
  return api;
}

}  // namespace

void Driver::launch_with(void* function, unsigned blocks, unsigned threads, unsigned shared_bytes,
                         void* stream, std::span<const int64_t> words) const {
  // From cuda.h.
  constexpr uintptr_t kBufferPointer = 1, kBufferSize = 2;
  size_t bytes = words.size_bytes();
  std::array<void*, 5> options = {reinterpret_cast<void*>(kBufferPointer),
                                  const_cast<int64_t*>(words.data()),
                                  reinterpret_cast<void*>(kBufferSize), &bytes, nullptr};
  check(
      launch(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, nullptr, options.data()),
      "launch a kernel");
}

void Driver::raise(Status status, std::string_view action) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  const bool is_known =
      get_error_name(status, &name) == kSuccess && get_error_string(status, &meaning) == kSuccess;
  const std::string message =
      text("could not ", action, ": ",
           is_known ? text(meaning, " (", name, ")") : text("CUDA error ", status));
  if (status != kOutOfMemory) fail(ErrorKind::Device, message);
  fail(ErrorKind::Memory, message,
       ". Free some GPU memory, such as other libraries' cached blocks, or use smaller arrays.");
}

const Driver& driver() {
  if (forked.load(std::memory_order_relaxed)) fail(ErrorKind::Device, kForkAdvice);
  if (const Driver* ready = loaded.load(std::memory_order_acquire)) return *ready;
  void* library = open_library();
  started = true;
  const std::lock_guard lock(mutex);
  static Driver api;
  if (loaded == nullptr) loaded = &(api = load(library));
  return *loaded;
}

bool driver_is_usable() { return loaded != nullptr && !forked; }

}  // namespace tegula::cuda
