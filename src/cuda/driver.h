// The part of the CUDA driver API that Tegula uses. It is declared here and loaded on first need,
// so that neither building nor importing Tegula needs CUDA.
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
  Status (*copy_async)(void* to, const void* from, size_t bytes, void* stream);

  /// The newest CUDA that it supports, as 12040 for 12.4.
  int version;
  /// For `dlsym`.
  void* library;

  /// `words` are the kernel's parameters, end to end. Throws if the launch is refused.
  void launch_with(void* function, unsigned blocks, unsigned threads, unsigned shared_bytes,
                   void* stream, std::span<const int64_t> words) const;

  /// Throws unless `status` is success. `action` follows "could not".
  void check(Status status, std::string_view action) const {
    if (status != kSuccess) raise(status, action);
  }
  [[noreturn]] void raise(Status status, std::string_view action) const;
};

/// libcuda.so.1, or the file that TEGULA_CUDA_DRIVER names, initialised. Throws if there is none.
const Driver& driver();

/// False until `driver()` has succeeded, and in a child forked since then.
bool driver_is_usable();

}  // namespace tegula::cuda
