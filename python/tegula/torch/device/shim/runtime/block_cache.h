// Memory that is kept for reuse. It comes from the system in segments, which are cut into blocks by
// best fit; neighbouring free blocks merge again.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <array>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <vector>

#include "runtime/streams.h"

namespace tegula::device {

class BlockCache;
struct Block;

struct BestFit {
  using is_transparent = void;
  bool operator()(const Block* a, const Block* b) const;
  bool operator()(const Block* block, size_t bytes) const;
};
using FreeBlocks = std::set<Block*, BestFit>;

struct Block {
  BlockCache* cache;
  /// Whose order makes reuse safe. Null for pinned memory, which the host touches at any time.
  const Stream* stream;
  FreeBlocks* pool;
  char* address;
  size_t bytes;
  /// Its neighbours in the segment.
  Block *before = nullptr, *after = nullptr;
  bool is_free = false;
  size_t requested_bytes = 0;
  std::vector<const Stream*> other_streams = {};
  /// Kept while it is out of the pool, so that going back allocates nothing.
  FreeBlocks::node_type node = {};
};

class BlockCache {
 public:
  using Stats = c10::CachingDeviceAllocator::DeviceStats;

  struct Source {
    /// Null if memory has run out.
    void* (*obtain)(c10::DeviceIndex, size_t bytes);
    void (*give_back)(c10::DeviceIndex, void* segment, size_t bytes);
  };

  BlockCache(Source source, c10::DeviceIndex index) : source_(source), index_(index) {}

  /// Null if there is no memory even after the cache is emptied. No more than `limit_bytes` are
  /// reserved, unless that is 0.
  Block* take(const Stream* stream, size_t bytes, size_t limit_bytes);
  void put_back(Block* block) noexcept;
  void add_stream(Block* block, const Stream& stream);

  /// Gives back every segment that has no block in use, and waits for their work to do so. On a
  /// worker it leaves those that it would have to wait for.
  void empty();

  Stats stats();
  void reset_peaks();
  void reset_totals();

  /// Nothing waits for a stream while this is held.
  std::mutex mutex;

 private:
  /// A freed block that other streams may still be using.
  struct Pending {
    Block* block;
    std::list<Event> events;
  };

  Block* reuse(const Stream* stream, size_t bytes);
  Block* grow(const Stream* stream, size_t bytes, size_t limit_bytes);
  Block* cut(Block* block, size_t bytes);
  void make_free(Block* block);
  void collect_finished();
  void release_free_segments();
  FreeBlocks& pool_for(const Stream* stream, size_t bytes);
  template <typename Visit>
  void for_each_stat(const Visit& visit);

  Source source_;
  c10::DeviceIndex index_;
  /// For small blocks and for large ones, which must not pin each other's segments.
  std::map<const Stream*, std::array<FreeBlocks, 2>> pools_;
  std::list<Pending> pending_;
  Stats stats_;
  /// Since the cache was last emptied.
  int64_t most_active_bytes_ = 0;
};

}  // namespace tegula::device
