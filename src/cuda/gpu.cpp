#include "cuda/gpu.h"

#include <array>
#include <atomic>
#include <mutex>
#include <optional>

#include "support/fail.h"

namespace tegula::cuda {
namespace {

std::array<std::atomic<const Gpu*>, kMostGpus> gpus;
std::mutex mutex;  // never reached in a forked child, which `driver()` refuses

/// All but its context and its words. Sets `handle` to its CUdevice.
Gpu describe(const Driver& api, Device device, int& handle) {
  api.check(api.device_get(&handle, device.cuda_index), text("open ", device));
  const auto attribute = [&](int which) {
    int value = 0;
    api.check(api.device_attribute(&value, which, handle), text("query ", device));
    return value;
  };
  Gpu opened{api, 10 * attribute(kCapabilityMajor) + attribute(kCapabilityMinor),
             attribute(kMultiprocessorCount), attribute(kHasMemoryPools) != 0};
  if (opened.architecture < kOldestArchitecture) {
    fail(ErrorKind::Device, device, " is an sm_", opened.architecture, " GPU, but Tegula needs sm_",
         kOldestArchitecture, " (Ampere) or later. Use a newer GPU, or arrays on the CPU.");
  }
  return opened;
}

/// By default the driver's pool unmaps all its free memory at each wait, and mapping a workspace
/// anew takes far longer than most kernels.
void keep_some_free_memory(const Driver& api, int handle) {
  constexpr uint64_t kKeptBytes = uint64_t{256} << 20;
  void* pool = nullptr;
  uint64_t kept = 0;
  if (api.default_pool(&pool, handle) == kSuccess &&
      api.get_pool_attribute(pool, kReleaseThreshold, &kept) == kSuccess && kept < kKeptBytes)
    api.set_pool_attribute(pool, kReleaseThreshold, &kKeptBytes);
}

Gpu open(const Driver& api, Device device) {
  int handle = 0;
  Gpu opened = describe(api, device, handle);
  api.check(api.retain_primary_context(&opened.context, handle), text("open ", device));

  const RelaxedScope scope(opened);
  if (opened.has_pools) keep_some_free_memory(api, handle);
  for (MappedWord* word : {&opened.fault_word, &opened.self_check_word}) {
    void* memory = nullptr;
    api.check(api.allocate_pinned(&memory, sizeof(MappedWord::Memory), kPortable | kDeviceMap),
              "allocate pinned memory");
    api.check(api.pinned_device_address(&word->on_device, memory, 0), "map pinned memory");
    word->on_host = new (memory) MappedWord::Memory{};
  }
  return opened;
}

}  // namespace

const Gpu& gpu(Device device) {
  const Driver& api = driver();
  const auto index = static_cast<size_t>(device.cuda_index);
  if (index < gpus.size()) {
    if (const Gpu* ready = gpus[index].load(std::memory_order_acquire)) return *ready;
  }
  int count = 0;
  api.check(api.device_count(&count), "count the GPUs");
  if (index >= std::min<size_t>(count, gpus.size())) {
    fail(ErrorKind::Device, "there is no ", device, ": this process sees ", count,
         " GPU(s). Check CUDA_VISIBLE_DEVICES.");
  }
  const std::lock_guard lock(mutex);
  static std::array<std::optional<Gpu>, kMostGpus> opened;
  if (gpus[index] == nullptr) gpus[index] = &opened[index].emplace(open(api, device));
  return *gpus[index];
}

std::vector<const Gpu*> open_gpus() {
  std::vector<const Gpu*> opened;
  for (const Gpu* each : gpus) {
    if (each != nullptr && driver_is_usable()) opened.push_back(each);
  }
  return opened;
}

int usable_gpu_count() {
  const Driver& api = driver();
  int count = 0, handle = 0;
  api.check(api.device_count(&count), "count the GPUs");
  describe(api, Device::cuda(0), handle);
  return std::min(count, kMostGpus);
}

ContextScope::ContextScope(const Gpu& gpu) : api_(gpu.api) {
  void* current = nullptr;
  api_.check(api_.current_context(&current), "read the current CUDA context");
  if (current == gpu.context) return;
  api_.check(api_.push_context(gpu.context), "make a CUDA context current");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  void* popped = nullptr;
  if (pushed_) api_.pop_context(&popped);
}

RelaxedScope::RelaxedScope(const Gpu& gpu) : context_(gpu), api_(gpu.api), mode_(kRelaxedCapture) {
  api_.check(api_.exchange_capture_mode(&mode_), "relax the capture mode");
}

RelaxedScope::~RelaxedScope() { api_.exchange_capture_mode(&mode_); }

}  // namespace tegula::cuda
