#include "runtime/gpu.h"

#include <atomic>

#include "runtime.h"

namespace tegula::device {
namespace {

constexpr int kUnsettled = -1;

std::atomic<Memory> chosen_memory = Memory::Auto;
/// 0 on host memory.
std::atomic<int> used_gpus = kUnsettled;

int gpu_count() {
  if (const int count = used_gpus.load(std::memory_order_acquire); count != kUnsettled)
    return count;
  const Memory chosen = chosen_memory;
  int count = 0;
  const char* problem = chosen == Memory::Host ? nullptr : gpu_api->count(&count).message;
  TORCH_CHECK(problem == nullptr || chosen == Memory::Auto,
              "the Tegula device's option 'memory' is 'cuda', but ", problem);
  int unsettled = kUnsettled;
  used_gpus.compare_exchange_strong(unsettled, count);
  return used_gpus;
}

}  // namespace

bool uses_gpu() { return gpu_count() > 0; }

int device_count() { return std::max(gpu_count(), 1); }

Memory settled_memory() {
  if (used_gpus == kUnsettled) return Memory::Auto;
  return used_gpus > 0 ? Memory::Cuda : Memory::Host;
}

void choose_memory(Memory memory) {
  const Memory settled = settled_memory();
  TORCH_CHECK(settled == Memory::Auto || memory == settled || memory == chosen_memory,
              "the Tegula device is already on ", settled == Memory::Cuda ? "GPU" : "host",
              " memory. Set the option 'memory' before its first use, or set TEGULA_MEMORY.");
  chosen_memory = memory;
}

void raise_if_failed(GpuFailure failure) {
  TORCH_CHECK_INDEX(!failure.is_bad_index, failure.message);
  TORCH_CHECK(failure.message == nullptr, failure.message);
}

}  // namespace tegula::device
