// The part of the CUDA driver API that Tegula uses. It is declared here and loaded on first need,
// so that neither building nor importing Tegula needs CUDA. A test holds it against NVIDIA's
// headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace tegula::cuda {

/// A CUresult.
using Status = int;
inline constexpr Status kSuccess = 0;
inline constexpr Status kOutOfMemory = 2;
inline constexpr Status kNotInitialized = 3;
inline constexpr Status kNoBinaryForGpu = 209;
inline constexpr Status kNotReady = 600;

// Attributes of a device, of a function and of a memory pool.
inline constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76,
                     kHasMemoryPools = 115;
inline constexpr int kMostDynamicSharedBytes = 8;
inline constexpr int kReleaseThreshold = 4;
// Flags of pinned memory, of an event and of a stream; and a mode of capture.
inline constexpr unsigned kPortable = 1, kDeviceMap = 2;
inline constexpr unsigned kEventDisableTiming = 2, kNonBlocking = 1;
inline constexpr int kRelaxedCapture = 2;
/// The legacy stream, which 0 means too, cannot be captured.
inline constexpr uintptr_t kLegacyStream = 1, kPerThreadStream = 2;
/// In the `extra` of a launch.
inline constexpr uintptr_t kBufferPointer = 1, kBufferSize = 2;

/// A launch in a graph.
struct KernelNode {
  void* function;
  unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
  void** parameters;
  void** extra;
  void* kernel;
  void* context;
};

/// Handles are `void*`, and so are device addresses, which 64-bit ABIs pass in the same way.
struct Driver {
  Status (*init)(unsigned flags);
  Status (*get_version)(int* version);
  Status (*get_error_name)(Status, const char** name);
  Status (*get_error_string)(Status, const char** text);
  Status (*device_count)(int* count);
  Status (*device_get)(int* device, int index);
  Status (*device_attribute)(int* value, int attribute, int device);
  Status (*retain_primary_context)(void** context, int device);
  Status (*current_context)(void** context);
  Status (*push_context)(void* context);
  Status (*pop_context)(void** context);
  Status (*synchronize_context)();
  Status (*exchange_capture_mode)(int* mode);
  Status (*create_stream)(void** stream, unsigned flags);
  Status (*destroy_stream)(void* stream);
  Status (*stream_is_capturing)(void* stream, int* capture_status);
  Status (*synchronize_stream)(void* stream);
  Status (*stream_wait_event)(void* stream, void* event, unsigned flags);
  Status (*create_event)(void** event, unsigned flags);
  Status (*record_event)(void* event, void* stream);
  Status (*query_event)(void* event);
  Status (*elapsed_time)(float* milliseconds, void* start, void* end);
  Status (*destroy_event)(void* event);
  Status (*load_module)(void** module, const void* image);
  Status (*unload_module)(void* module);
  Status (*module_function)(void** function, void* module, const char* name);
  Status (*set_function_attribute)(void* function, int attribute, int value);
  Status (*launch)(void* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void* stream, void** parameters, void** extra);
  Status (*allocate_pinned)(void** host, size_t bytes, unsigned flags);
  Status (*pinned_device_address)(void** device, void* host, unsigned flags);
  Status (*default_pool)(void** pool, int device);
  Status (*get_pool_attribute)(void* pool, int attribute, uint64_t* value);
  Status (*set_pool_attribute)(void* pool, int attribute, const uint64_t* value);
  Status (*allocate_async)(void** device, size_t bytes, void* stream);
  Status (*free_async)(void* device, void* stream);
  Status (*allocate)(void** device, size_t bytes);
  Status (*free)(void* device);
  Status (*copy_async)(void* to, const void* from, size_t bytes, void* stream);
  Status (*launch_on_host)(void* stream, void (*function)(void*), void* data);
  Status (*create_graph)(void** graph, unsigned flags);
  Status (*add_kernel_node)(void** node, void* graph, void* const* earlier, size_t earlier_count,
                            const KernelNode* launch);
  Status (*instantiate_graph)(void** runnable, void* graph, uint64_t flags);
  Status (*launch_graph)(void* runnable, void* stream);
  Status (*destroy_graph)(void* graph);
  Status (*destroy_runnable_graph)(void* runnable);

  /// The newest CUDA that it supports, as 12040 for 12.4.
  int version;
  /// For `dlsym`.
  void* library;

  struct Grid {
    unsigned blocks, threads, shared_bytes;
  };
  /// `words` are the kernel's parameters, end to end. Throws if the launch is refused.
  void launch_with(void* function, const Grid& grid, void* stream,
                   std::span<const int64_t> words) const;
  /// The same as a new node, which follows `earlier` unless that is null.
  void* add_to_graph(void* graph, void* earlier, void* function, const Grid& grid,
                     std::span<const int64_t> words) const;

  /// Throws unless `status` is success. `action` follows "could not".
  void check(Status status, std::string_view action) const {
    if (status != kSuccess) raise(status, action);
  }
  [[noreturn]] void raise(Status status, std::string_view action) const;
};

/// Each symbol, with the member that holds it.
#define TEGULA_DRIVER_FUNCTIONS(X)                            \
  X(cuInit, init)                                             \
  X(cuDriverGetVersion, get_version)                          \
  X(cuGetErrorName, get_error_name)                           \
  X(cuGetErrorString, get_error_string)                       \
  X(cuDeviceGetCount, device_count)                           \
  X(cuDeviceGet, device_get)                                  \
  X(cuDeviceGetAttribute, device_attribute)                   \
  X(cuDevicePrimaryCtxRetain, retain_primary_context)         \
  X(cuCtxGetCurrent, current_context)                         \
  X(cuCtxPushCurrent_v2, push_context)                        \
  X(cuCtxPopCurrent_v2, pop_context)                          \
  X(cuCtxSynchronize, synchronize_context)                    \
  X(cuThreadExchangeStreamCaptureMode, exchange_capture_mode) \
  X(cuStreamCreate, create_stream)                            \
  X(cuStreamDestroy_v2, destroy_stream)                       \
  X(cuStreamIsCapturing, stream_is_capturing)                 \
  X(cuStreamSynchronize, synchronize_stream)                  \
  X(cuStreamWaitEvent, stream_wait_event)                     \
  X(cuEventCreate, create_event)                              \
  X(cuEventRecord, record_event)                              \
  X(cuEventElapsedTime, elapsed_time)                         \
  X(cuEventQuery, query_event)                                \
  X(cuEventDestroy_v2, destroy_event)                         \
  X(cuModuleLoadData, load_module)                            \
  X(cuModuleUnload, unload_module)                            \
  X(cuModuleGetFunction, module_function)                     \
  X(cuFuncSetAttribute, set_function_attribute)               \
  X(cuLaunchKernel, launch)                                   \
  X(cuMemHostAlloc, allocate_pinned)                          \
  X(cuMemHostGetDevicePointer_v2, pinned_device_address)      \
  X(cuDeviceGetDefaultMemPool, default_pool)                  \
  X(cuMemPoolGetAttribute, get_pool_attribute)                \
  X(cuMemPoolSetAttribute, set_pool_attribute)                \
  X(cuMemAllocAsync, allocate_async)                          \
  X(cuMemFreeAsync, free_async)                               \
  X(cuMemcpyAsync, copy_async)                                \
  X(cuMemAlloc_v2, allocate)                                  \
  X(cuMemFree_v2, free)                                       \
  X(cuLaunchHostFunc, launch_on_host)                         \
  X(cuGraphCreate, create_graph)                              \
  X(cuGraphAddKernelNode_v2, add_kernel_node)                 \
  X(cuGraphInstantiateWithFlags, instantiate_graph)           \
  X(cuGraphLaunch, launch_graph)                              \
  X(cuGraphDestroy, destroy_graph)                            \
  X(cuGraphExecDestroy, destroy_runnable_graph)

/// libcuda.so.1, or the file that TEGULA_CUDA_DRIVER names, initialised. Throws if there is none.
const Driver& driver();

/// False until `driver()` has succeeded, and in a child forked since then.
bool driver_is_usable();

}  // namespace tegula::cuda
