#include <sys/mman.h>
#include <sys/sysinfo.h>

#include "runtime/gpu.h"
#include "runtime/memory.h"

namespace tegula::device {
namespace {

/// Whether the program has made a tensor on the device, or has chosen one of its indices.
std::atomic<bool> is_used = false;

using c10::CachingAllocator::format_size;

constexpr BlockCache::Source kDeviceSource = {
    .obtain =
        [](c10::DeviceIndex index, size_t bytes) {
          if (!uses_gpu()) return map_pages(bytes);
          return allocate_with(index, "allocate GPU memory",
                               [&](void** segment) { return driver::allocate(segment, bytes); });
        },
    .give_back =
        [](c10::DeviceIndex index, void* segment, size_t bytes) {
          if (!uses_gpu()) return unmap_pages(segment, bytes);
          on_gpu(index, "free GPU memory", [&] { return driver::release(segment); });
        },
};

/// Never destroyed, since tensors are still freed at exit.
const auto device_caches = [] {
  std::array<BlockCache*, kMostDevices> caches{};
  for (c10::DeviceIndex index = 0; index < kMostDevices; ++index)
    caches[index] = new BlockCache(kDeviceSource, index);
  return caches;
}();

BlockCache& cache_of(c10::DeviceIndex index) { return *device_caches[resolve_index(index)]; }

void report_to_profiler(const Block& block, int64_t sign) {
  if (!c10::memoryProfilingEnabled()) return;
  const BlockCache::Stats stats = block.cache->stats();
  const int64_t change = sign * static_cast<int64_t>(block.bytes);
  c10::reportMemoryUsageToProfiler(block.address, change,
                                   stats.allocated_bytes[0].current + std::min<int64_t>(change, 0),
                                   stats.reserved_bytes[0].current, block.stream->id().device());
}

void free_device_block(void* context) {
  auto* block = static_cast<Block*>(context);
  report_to_profiler(*block, -1);
  block->cache->put_back(block);
}

class DeviceAllocator final : public c10::DeviceAllocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    is_used.store(true, std::memory_order_relaxed);
    return device::allocate(current_stream(), bytes);
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    copy_on_device(current_stream(), to, from, bytes);
    current_stream().synchronize();  // nothing here can keep the source from reuse
  }

  bool is_simple_data_ptr(const c10::DataPtr& memory) const override {
    return memory.get_deleter() == free_device_block || memory.get() == memory.get_context();
  }

  bool initialized() override { return true; }

  void emptyCache(c10::MempoolId_t /*pool*/) override {
    for (BlockCache* cache : device_caches) cache->empty();
  }

  void recordStream(const c10::DataPtr& memory, c10::Stream stream) override {
    stream_of(stream).uses(memory);
  }

  BlockCache::Stats getDeviceStats(c10::DeviceIndex index) override {
    return cache_of(index).stats();
  }
  void resetAccumulatedStats(c10::DeviceIndex index) override { cache_of(index).reset_totals(); }
  void resetPeakStats(c10::DeviceIndex index) override { cache_of(index).reset_peaks(); }

  std::pair<size_t, size_t> getMemoryInfo(c10::DeviceIndex index) override {
    size_t available = 0, total = 0;
    if (uses_gpu()) {
      on_gpu(resolve_index(index), "measure GPU memory",
             [&] { return driver::memory_info(&available, &total); });
    } else if (struct sysinfo host{}; sysinfo(&host) == 0) {
      available = host.freeram * host.mem_unit;
      total = host.totalram * host.mem_unit;
    }
    const size_t limit = memory_limit_bytes;
    if (limit == 0) return {available, total};
    const size_t reserved = cache_of(index).stats().reserved_bytes[0].current;
    return {std::min(available, limit - std::min(limit, reserved)), std::min(total, limit)};
  }
};

}  // namespace

void* map_pages(size_t bytes) {
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  madvise(pages, bytes, MADV_HUGEPAGE);
  return pages;
}

void unmap_pages(void* pages, size_t bytes) { munmap(pages, bytes); }

c10::Allocator* device_allocator() {
  static auto* const allocator = new DeviceAllocator;
  return allocator;
}

c10::DataPtr allocate(const Stream& stream, size_t bytes) {
  const c10::Device device = stream.id().device();
  if (bytes == 0) return {nullptr, device};
  BlockCache& cache = *device_caches[device.index()];
  const size_t limit = memory_limit_bytes.load(std::memory_order_relaxed);
  // A worker is behind its stream's queue, so later tasks may still read that stream's free blocks.
  const bool is_behind = stream.has_worker() && Worker::is_this_thread();
  Block* block = cache.take(is_behind ? &default_stream(device.index()) : &stream, bytes, limit);
  TORCH_CHECK_WITH(
      OutOfMemoryError, block != nullptr, device, " is out of memory: it could not allocate ",
      format_size(bytes), ", with ", format_size(cache.stats().allocated_bytes[0].current),
      " in use and ", format_size(cache.stats().reserved_bytes[0].current), " reserved",
      limit == 0 ? "" : ". The option 'memory_limit_mb' allows " + format_size(limit), ".");
  report_to_profiler(*block, 1);
  return {block->address, block, free_device_block, device};
}

void Stream::uses(const c10::DataPtr& memory) const {
  auto* block = memory.cast_context<Block>(free_device_block);
  if (block == nullptr && memory.device().is_cpu()) block = find_pinned(memory.get());
  if (block != nullptr) block->cache->add_stream(block, *this);
}

void for_each_device_lock(void (std::mutex::*visit)()) {
  for (BlockCache* cache : device_caches) (cache->mutex.*visit)();
}

TEGULA_EXPORT bool tegula_is_in_use() { return is_used; }

TEGULA_EXPORT void tegula_note_use() { is_used = true; }

}  // namespace tegula::device
