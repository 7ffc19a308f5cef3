#include "runtime/block_cache.h"

#include <algorithm>

#include "runtime/gpu.h"

namespace tegula::device {
namespace {

constexpr size_t kMebibyte = 1 << 20;
/// The sizes are torch.cuda's, so that a model's statistics are the same on both.
constexpr size_t kGranuleBytes = 512, kLargestSmallBytes = kMebibyte;
constexpr size_t kPageBytes = 2 * kMebibyte, kSharedSegmentBytes = 20 * kMebibyte;
/// No real request is near this, and rounding a larger one could overflow.
constexpr size_t kMostBytes = size_t{1} << 60;
constexpr int64_t kLeastTrimmedBytes = 256 * kMebibyte;

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

size_t segment_bytes_for(size_t bytes) {
  const bool shares = bytes > kLargestSmallBytes && bytes < kSharedSegmentBytes / 2;
  return shares ? kSharedSegmentBytes : round_up(bytes, kPageBytes);
}

void enter_pool(Block* block) {
  block->is_free = true;
  if (block->node.empty()) {
    block->pool->insert(block);
  } else {
    block->pool->insert(std::move(block->node));
  }
}

/// Joins a block and the one after it, both out of their pool.
Block* absorb_next(Block* block) {
  const Block* next = block->after;
  block->bytes += next->bytes;
  block->after = next->after;
  if (block->after != nullptr) block->after->before = block;
  delete next;
  return block;
}

}  // namespace

bool BestFit::operator()(const Block* a, const Block* b) const {
  return a->bytes != b->bytes ? a->bytes < b->bytes : a->address < b->address;
}

bool BestFit::operator()(const Block* block, size_t bytes) const { return block->bytes < bytes; }

FreeBlocks& BlockCache::pool_for(const Stream* stream, size_t bytes) {
  return pools_[stream][bytes > kLargestSmallBytes];
}

Block* BlockCache::take(const Stream* stream, size_t bytes, size_t limit_bytes) {
  bytes = std::min(bytes, kMostBytes);
  if (Block* block = reuse(stream, bytes)) return block;
  if (Block* block = grow(stream, bytes, limit_bytes)) return block;
  empty();
  Block* block = reuse(stream, bytes);
  if (block == nullptr) block = grow(stream, bytes, limit_bytes);
  const std::lock_guard lock(mutex);
  ++stats_.num_alloc_retries;
  if (block == nullptr) ++stats_.num_ooms;
  return block;
}

Block* BlockCache::reuse(const Stream* stream, size_t bytes) {
  const std::lock_guard lock(mutex);
  collect_finished();
  FreeBlocks& pool = pool_for(stream, bytes);
  const auto fit = pool.lower_bound(bytes);
  if (fit == pool.end()) return nullptr;
  Block* block = *fit;
  block->node = pool.extract(fit);
  return cut(block, bytes);
}

Block* BlockCache::grow(const Stream* stream, size_t bytes, size_t limit_bytes) {
  std::unique_lock lock(mutex);
  const int64_t& reserved = stats_.reserved_bytes[0].current;
  // The host kills a process sooner than it refuses memory, so there the cache limits itself.
  if (!uses_gpu() && reserved > 2 * most_active_bytes_ + kLeastTrimmedBytes) {
    lock.unlock();
    release_free_segments();
    lock.lock();
  }
  for (const size_t size : {segment_bytes_for(bytes), round_up(bytes, kPageBytes)}) {
    if (limit_bytes != 0 && reserved + size > limit_bytes) continue;
    void* segment = source_.obtain(index_, size);
    if (segment == nullptr) continue;
    stats_.segment[0].increase(1);
    stats_.reserved_bytes[0].increase(size);
    ++stats_.num_device_alloc;
    return cut(new Block{this, stream, &pool_for(stream, bytes), static_cast<char*>(segment), size},
               bytes);
  }
  return nullptr;
}

Block* BlockCache::cut(Block* block, size_t bytes) {
  const size_t needed = round_up(bytes, kGranuleBytes);
  const size_t least_rest = needed > kLargestSmallBytes ? kLargestSmallBytes + 1 : kGranuleBytes;
  if (block->bytes - needed >= least_rest) {
    // The old block stays free, with its node.
    Block* rest = block;
    block = new Block{this, rest->stream, rest->pool, rest->address, needed, rest->before, rest};
    if (block->before != nullptr) block->before->after = block;
    rest->before = block;
    rest->address += needed;
    rest->bytes -= needed;
    enter_pool(rest);
  }
  block->is_free = false;
  block->requested_bytes = bytes;
  stats_.allocation[0].increase(1);
  stats_.allocated_bytes[0].increase(block->bytes);
  stats_.requested_bytes[0].increase(bytes);
  stats_.active[0].increase(1);
  stats_.active_bytes[0].increase(block->bytes);
  most_active_bytes_ = std::max(most_active_bytes_, stats_.active_bytes[0].current);
  return block;
}

void BlockCache::add_stream(Block* block, const Stream& stream) {
  if (&stream == block->stream || !(stream.has_worker() || uses_gpu())) return;
  const std::lock_guard lock(mutex);
  std::vector<const Stream*>& streams = block->other_streams;
  if (std::ranges::find(streams, &stream) == streams.end()) streams.push_back(&stream);
}

void BlockCache::put_back(Block* block) noexcept {
  try {
    std::list<Event> events;
    for (const Stream* stream : block->other_streams) events.emplace_back(*stream);
    block->other_streams.clear();
    const std::lock_guard lock(mutex);
    stats_.allocation[0].decrease(1);
    stats_.allocated_bytes[0].decrease(block->bytes);
    stats_.requested_bytes[0].decrease(block->requested_bytes);
    if (events.empty()) return make_free(block);
    pending_.push_back({block, std::move(events)});
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // CUDA is gone, in a forked child or at exit, so the block is never reused.
  }
}

void BlockCache::make_free(Block* block) {
  stats_.active[0].decrease(1);
  stats_.active_bytes[0].decrease(block->bytes);
  const auto claim = [&](Block* neighbour) {
    if (neighbour == nullptr || !neighbour->is_free) return false;
    neighbour->node = neighbour->pool->extract(neighbour);
    return true;
  };
  if (claim(block->after)) {
    block->node = std::move(block->after->node);
    block->node.value() = block;
    absorb_next(block);
  }
  if (claim(block->before)) block = absorb_next(block->before);
  enter_pool(block);
}

void BlockCache::collect_finished() {
  // Looking at them all would make a long queue quadratic. The others get their turn next time.
  for (size_t looks = std::min<size_t>(pending_.size(), 4); looks > 0 && !pending_.empty();) {
    if (std::ranges::all_of(pending_.front().events, &Event::has_passed)) {
      make_free(pending_.front().block);
      pending_.pop_front();
    } else {
      pending_.splice(pending_.end(), pending_, pending_.begin());
      --looks;
    }
  }
}

void BlockCache::empty() {
  std::list<Pending> waiting;
  std::unique_lock lock(mutex);
  if (!Worker::is_this_thread()) waiting.swap(pending_);
  lock.unlock();
  for (const Pending& pending : waiting) std::ranges::for_each(pending.events, &Event::wait);
  lock.lock();
  for (const Pending& pending : waiting) make_free(pending.block);
  most_active_bytes_ = stats_.active_bytes[0].current;
  lock.unlock();
  release_free_segments();
}

void BlockCache::release_free_segments() {
  std::vector<std::unique_ptr<Block>> segments;
  std::unique_lock lock(mutex);
  for (auto& [stream, pools] : pools_) {
    if (Worker::is_this_thread() && stream->has_worker()) continue;
    for (FreeBlocks& pool : pools) {
      std::erase_if(pool, [&](Block* block) {
        if (block->before != nullptr || block->after != nullptr) return false;
        stats_.segment[0].decrease(1);
        stats_.reserved_bytes[0].decrease(block->bytes);
        ++stats_.num_device_free;
        segments.emplace_back(block);
        return true;
      });
    }
  }
  lock.unlock();
  // Work that was never recorded, through a borrowed address, must not meet unmapped pages.
  if (!segments.empty() && !Worker::is_this_thread()) Worker::wait_for_all();
  for (const std::unique_ptr<Block>& segment : segments) {
    if (segment->stream != nullptr) Event(*segment->stream).wait();
    source_.give_back(index_, segment->address, segment->bytes);
  }
}

BlockCache::Stats BlockCache::stats() {
  const std::lock_guard lock(mutex);
  return stats_;
}

template <typename Visit>
void BlockCache::for_each_stat(const Visit& visit) {
  for (auto* stat : {&stats_.allocation, &stats_.allocated_bytes, &stats_.requested_bytes,
                     &stats_.active, &stats_.active_bytes, &stats_.segment, &stats_.reserved_bytes})
    std::invoke(visit, stat->front());
}

void BlockCache::reset_peaks() {
  const std::lock_guard lock(mutex);
  for_each_stat(&c10::CachingAllocator::Stat::reset_peak);
}

void BlockCache::reset_totals() {
  const std::lock_guard lock(mutex);
  for_each_stat(&c10::CachingAllocator::Stat::reset_accumulated);
  stats_.num_alloc_retries = stats_.num_ooms = 0;
  stats_.num_device_alloc = stats_.num_device_free = 0;
}

}  // namespace tegula::device
