#include "runtime/gpu.h"
#include "runtime/memory.h"

namespace tegula::device {
namespace {

/// Any context serves, and the current device's is the one that the process would open anyway.
constexpr BlockCache::Source kPinnedSource = {
    .obtain =
        [](c10::DeviceIndex /*index*/, size_t bytes) {
          if (!uses_gpu()) return map_pages(bytes);
          return allocate_with(current_device(), "allocate pinned memory", [&](void** segment) {
            constexpr unsigned kPortable = 1;  // from cuda.h
            return driver::allocate_pinned(segment, bytes, kPortable);
          });
        },
    .give_back =
        [](c10::DeviceIndex /*index*/, void* segment, size_t bytes) {
          if (!uses_gpu()) return unmap_pages(segment, bytes);
          on_gpu(current_device(), "free pinned memory",
                 [&] { return driver::release_pinned(segment); });
        },
};

struct PinnedMemory {
  BlockCache cache{kPinnedSource, -1};
  std::mutex mutex;
  std::map<const void*, Block*> in_use;
};

/// Never destroyed, since tensors are still freed at exit.
PinnedMemory& pinned = *new PinnedMemory;

void free_pinned_block(void* context) {
  auto* block = static_cast<Block*>(context);
  {
    const std::lock_guard lock(pinned.mutex);
    pinned.in_use.erase(block->address);
  }
  pinned.cache.put_back(block);
}

class PinnedAllocator final : public at::HostAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    Block* block = pinned.cache.take(nullptr, bytes, 0);
    TORCH_CHECK_WITH(OutOfMemoryError, block != nullptr, "could not allocate ",
                     c10::CachingAllocator::format_size(bytes), " of pinned memory.");
    const std::lock_guard lock(pinned.mutex);
    pinned.in_use[block->address] = block;
    return {block->address, block, free_pinned_block, c10::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool record_event(void* address, void* /*context*/, c10::Stream stream) override {
    Block* block = find_pinned(address);
    if (block != nullptr) pinned.cache.add_stream(block, stream_of(stream));
    return block != nullptr;
  }

  void empty_cache() override { pinned.cache.empty(); }

  at::HostStats get_stats() override {
    const BlockCache::Stats own = pinned.cache.stats();
    at::HostStats stats;
    stats.active_requests = own.active[0];
    stats.active_bytes = own.active_bytes[0];
    stats.allocations = own.segment[0];
    stats.allocated_bytes = own.reserved_bytes[0];
    stats.num_host_alloc = own.num_device_alloc;
    stats.num_host_free = own.num_device_free;
    return stats;
  }

  void reset_accumulated_stats() override { pinned.cache.reset_totals(); }
  void reset_peak_stats() override { pinned.cache.reset_peaks(); }
};

}  // namespace

at::HostAllocator* pinned_allocator() {
  static auto* const allocator = new PinnedAllocator;
  return allocator;
}

Block* find_pinned(const void* address) {
  const std::lock_guard lock(pinned.mutex);
  const auto after = pinned.in_use.upper_bound(address);
  if (after == pinned.in_use.begin()) return nullptr;
  Block* block = std::prev(after)->second;
  return address < block->address + block->bytes ? block : nullptr;
}

void for_each_pinned_lock(void (std::mutex::*visit)()) {
  (pinned.mutex.*visit)();
  (pinned.cache.mutex.*visit)();
}

}  // namespace tegula::device
