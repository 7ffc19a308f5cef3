// What Python calls: the start of the device, its options and its default generators.
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <pthread.h>
#include <torch/csrc/autograd/engine.h>

#include "runtime/framework.h"
#include "runtime/gpu.h"
#include "runtime/memory.h"

namespace tegula::device {
namespace {

/// The engine counts devices at its first run, and has no queue for one that comes later.
struct EngineProbe : torch::autograd::Engine {
  static bool has_run() {
    return get_default_engine().*&EngineProbe::thread_pool_shared_ != nullptr;
  }
};

void visit_memory_locks(void (std::mutex::*visit)()) {
  for_each_device_lock(visit);
  for_each_pinned_lock(visit);
}

void before_fork() {
  Worker::pause_for_fork();  // first, since a worker may free memory
  visit_memory_locks(&std::mutex::lock);
}

template <bool in_child>
void after_fork() {
  visit_memory_locks(&std::mutex::unlock);
  Worker::resume_after_fork(in_child);
}

}  // namespace

const char* for_python(const std::function<void()>& body) noexcept {
  thread_local std::string message;
  try {
    body();
    return nullptr;
  } catch (const c10::Error& error) {
    message = error.what_without_backtrace();
  } catch (const std::exception& error) {
    message = error.what();
  }
  return message.c_str();
}

TEGULA_EXPORT bool tegula_backward_has_run() { return EngineProbe::has_run(); }

TEGULA_EXPORT bool tegula_key_is_taken() {
  return at::isPrivateUse1HooksRegistered() || c10::impl::hasDeviceGuardImpl(kDeviceType);
}

TEGULA_EXPORT const char* tegula_start(const GpuApi* api) {
  return for_python([&] {
    gpu_api = api;
    c10::SetAllocator(kDeviceType, device_allocator());
    at::setHostAllocator(kDeviceType, pinned_allocator());
    register_guard();
    register_hooks();
    register_profiler();
    pthread_atfork(before_fork, after_fork<false>, after_fork<true>);
  });
}

/// Kernels must not be running while the process takes itself apart.
TEGULA_EXPORT const char* tegula_finish() {
  return for_python([] {
    Worker::wait_for_all();
    Worker::raise_deferred();
  });
}

/// Queues a C function on the current stream, with which tests hold a worker back.
TEGULA_EXPORT const char* tegula_enqueue(int (*function)(void*), void* argument) {
  return for_python([&] { current_stream().enqueue([=] { function(argument); }); });
}

TEGULA_EXPORT const char* tegula_set_option(const char* name, int64_t value) {
  return for_python([&, option = std::string_view(name)] {
    if (option == "strict") options.strict = value != 0;
    if (option == "dynamic_shapes") options.dynamic_shapes = value != 0;
    if (option == "records_calls") options.records_calls = value != 0;
    if (option == "memory") choose_memory(static_cast<Memory>(value));
    if (option == "memory_limit_mb") memory_limit_bytes = value << 20;
  });
}

TEGULA_EXPORT const char* tegula_count_devices(int* count, bool* is_gpu) {
  return for_python([&] {
    *count = device_count();
    *is_gpu = uses_gpu();
  });
}

TEGULA_EXPORT void tegula_seed_all(uint64_t seed) {
  for (c10::DeviceIndex index = 0; index < kMostDevices; ++index)
    default_generator(index).set_current_seed(seed);
}

/// Reads a default generator's seed and offset, or sets them.
TEGULA_EXPORT const char* tegula_random_state(int index, uint64_t* state, bool sets) {
  return for_python([&] {
    at::Generator& generator =
        default_generator(resolve_index(static_cast<c10::DeviceIndex>(index)));
    if (sets) {
      generator.set_current_seed(state[0]);
      generator.set_offset(state[1]);
    }
    state[0] = generator.current_seed();
    state[1] = generator.get_offset();
  });
}

}  // namespace tegula::device
