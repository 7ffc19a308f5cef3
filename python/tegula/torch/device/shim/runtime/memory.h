// The two allocators that PyTorch is given.
#pragma once

#include <ATen/core/CachingHostAllocator.h>

#include "runtime/block_cache.h"

namespace tegula::device {

/// The most that each device may reserve; 0 is no limit.
inline std::atomic<size_t> memory_limit_bytes = 0;

at::HostAllocator* pinned_allocator();
/// The pinned block in use that holds `address`, or null.
Block* find_pinned(const void* address);

/// Fresh pages of the host's, or null.
void* map_pages(size_t bytes);
void unmap_pages(void* pages, size_t bytes);

/// Visits every lock of each allocator, always in the same order.
void for_each_device_lock(void (std::mutex::*visit)());
void for_each_pinned_lock(void (std::mutex::*visit)());

}  // namespace tegula::device
