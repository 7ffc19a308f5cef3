#include "resources/allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <new>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include "support/fail.h"
#include "support/fork.h"
#include "support/lasting.h"
#include "support/limits.h"

namespace tegula {
namespace {

constexpr size_t line_bytes = 64;
constexpr size_t alias_bytes = 4096;  // loads wait on stores whose address matches modulo this
constexpr size_t mapped_from_bytes = size_t{128} << 10;
constexpr size_t huge_page_bytes = size_t{2} << 20;
constexpr size_t largest_bytes = size_t{1} << 56;  // past any address space; keeps sums in range

struct SizeClass {
  size_t index, bytes;
};

/// Whole cache lines, and eight classes to each doubling, so under a ninth of a block is wasted.
constexpr SizeClass size_class(size_t bytes) {
  const size_t last_line = bytes == 0 ? 0 : (bytes - 1) / line_bytes;
  const size_t shift = std::bit_width(last_line / 16);
  return {8 * shift + (last_line >> shift), (((last_line >> shift) + 1) << shift) * line_bytes};
}

/// Sits just before its block.
struct alignas(line_bytes) Header {
  SizeClass size;
  void* mapping = nullptr;  // null for a block from the heap
  size_t mapping_bytes = 0;
  Header* newer = nullptr;
  Header* older = nullptr;
  uint64_t released_at = 0;
};
static_assert(sizeof(Header) == line_bytes);

struct IdleList {
  Header* newest = nullptr;
  Header* oldest = nullptr;
};

// All are plain data, so blocks can still be released while the process exits.
std::mutex mutex;
std::array<IdleList, size_class(largest_bytes).index + 1> idle_lists;
size_t idle_bytes = 0;
uint64_t release_count = 0;
std::atomic<size_t> mapping_count;
[[maybe_unused]] const bool fork_safe = hold_across_fork<mutex>();

/// Gives the block, and tells ASan that only its first `bytes` may be touched.
void* with_usable(Header* header, [[maybe_unused]] size_t bytes) {
#ifdef __SANITIZE_ADDRESS__
  __asan_poison_memory_region(header + 1, header->size.bytes);
  __asan_unpoison_memory_region(header + 1, bytes);
#endif
  return header + 1;
}

void add_idle(Header* header) {
  with_usable(header, 0);
  IdleList& list = idle_lists[header->size.index];
  header->newer = nullptr;
  header->older = list.newest;
  header->released_at = ++release_count;
  (list.newest != nullptr ? list.newest->newer : list.oldest) = header;
  list.newest = header;
  idle_bytes += header->size.bytes;
}

Header* remove_idle(Header* header) {
  IdleList& list = idle_lists[header->size.index];
  (header->newer != nullptr ? header->newer->older : list.newest) = header->older;
  (header->older != nullptr ? header->older->newer : list.oldest) = header->newer;
  idle_bytes -= header->size.bytes;
  return header;
}

Header* create(SizeClass size) {
  if (size.bytes < mapped_from_bytes) {
    void* memory = std::aligned_alloc(line_bytes, sizeof(Header) + size.bytes);
    return memory != nullptr ? new (memory) Header{size} : nullptr;
  }
  // Slack for alignment costs only address space, since it is never touched.
  const size_t alignment = size.bytes >= huge_page_bytes ? huge_page_bytes : 1;
  const size_t mapping_bytes = size.bytes + alias_bytes + alignment - 1;
  void* mapping =
      mmap(nullptr, mapping_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % alignment;
  if (alignment == huge_page_bytes) madvise(start, size.bytes, MADV_HUGEPAGE);
  // Steps of 25 lines (near the golden ratio of 64) keep any few successive blocks far apart.
  const size_t offset = mapping_count++ * 25 * line_bytes % alias_bytes;
  return new (start + offset) Header{size, mapping, mapping_bytes};
}

void destroy(Header* header) {
  with_usable(header, header->size.bytes);
  if (header->mapping != nullptr) {
    munmap(header->mapping, header->mapping_bytes);
  } else {
    std::free(header);
  }
}

/// Frees the longest idle blocks, each outside the lock, until at most `bytes` are idle.
void shrink_idle_to(size_t bytes) {
  while (true) {
    std::unique_lock lock(mutex);
    if (idle_bytes <= bytes) return;
    Header* oldest = nullptr;
    for (const IdleList& list : idle_lists) {
      if (list.oldest == nullptr) continue;
      if (oldest == nullptr || list.oldest->released_at < oldest->released_at) oldest = list.oldest;
    }
    remove_idle(oldest);
    lock.unlock();
    destroy(oldest);
  }
}

/// A plugin that is unloaded could never use them again.
[[gnu::destructor(kLastDestructor)]] void release_idle_blocks() { shrink_idle_to(0); }

}  // namespace

void* allocate_host(size_t bytes) {
  if (bytes <= largest_bytes) {
    const SizeClass size = size_class(bytes);
    {
      const std::lock_guard lock(mutex);
      if (Header* header = idle_lists[size.index].newest)
        return with_usable(remove_idle(header), bytes);
    }
    if (Header* header = create(size)) return with_usable(header, bytes);
    drop_idle_host_blocks();
    if (Header* header = create(size)) return with_usable(header, bytes);
  }
  fail(ErrorKind::Memory, "out of memory: could not allocate ", bytes, " bytes on the host.");
}

void release_host(void* block) noexcept {
  if (block == nullptr) return;
  Header* header = static_cast<Header*>(block) - 1;
  const size_t limit = idle_host_limit_bytes();
  if (header->size.bytes > limit) return destroy(header);
  std::unique_lock lock(mutex);
  add_idle(header);
  if (idle_bytes <= limit) return;
  lock.unlock();
  shrink_idle_to(limit);
}

size_t idle_host_bytes() {
  const std::lock_guard lock(mutex);
  return idle_bytes;
}

size_t idle_host_limit_bytes() {
  static const size_t limit =
      std::min({int64_t{2} << 30, process_limits().memory_bytes / 8,
                int64_t{sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)} / 8});
  return limit;
}

void drop_idle_host_blocks() noexcept { shrink_idle_to(0); }

}  // namespace tegula
