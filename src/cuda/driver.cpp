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
#define TEGULA_FIND(name, member) find(#name, api.member);
  TEGULA_DRIVER_FUNCTIONS(TEGULA_FIND)
#undef TEGULA_FIND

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

/// A kernel's parameters, as the `extra` of a launch.
struct Parameters {
  explicit Parameters(std::span<const int64_t> words)
      : bytes(words.size_bytes()),
        extra{reinterpret_cast<void*>(kBufferPointer), const_cast<int64_t*>(words.data()),
              reinterpret_cast<void*>(kBufferSize), &bytes, nullptr} {}

  size_t bytes;
  std::array<void*, 5> extra;
};

}  // namespace

void Driver::launch_with(void* function, const Grid& grid, void* stream,
                         std::span<const int64_t> words) const {
  Parameters parameters(words);
  check(launch(function, grid.blocks, 1, 1, grid.threads, 1, 1, grid.shared_bytes, stream, nullptr,
               parameters.extra.data()),
        "launch a kernel");
}

void* Driver::add_to_graph(void* graph, void* earlier, void* function, const Grid& grid,
                           std::span<const int64_t> words) const {
  Parameters parameters(words);
  const KernelNode described = {function,
                                grid.blocks,
                                1,
                                1,
                                grid.threads,
                                1,
                                1,
                                grid.shared_bytes,
                                nullptr,
                                parameters.extra.data(),
                                nullptr,
                                nullptr};
  void* node = nullptr;
  check(add_kernel_node(&node, graph, earlier != nullptr ? &earlier : nullptr,
                        earlier != nullptr ? 1 : 0, &described),
        "add a kernel to a graph");
  return node;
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
