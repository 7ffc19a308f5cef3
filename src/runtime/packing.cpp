#include "runtime/packing.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace tegula {
namespace {

constexpr size_t kUnplaced = SIZE_MAX;

/// Sizes may be new in every call, so the work follows the pairs that live together, not all pairs.
class Packer {
 public:
  explicit Packer(std::span<const LiveBlock> blocks)
      : order(blocks.size()), blocks_(blocks), neighbours_(blocks.size()) {
    std::iota(order.begin(), order.end(), 0);
    sort_by([](const LiveBlock& block) { return -block.first; });
    std::vector<size_t> live;
    for (const size_t i : order) {
      std::erase_if(live, [&](size_t other) { return blocks[other].last < blocks[i].first; });
      size_t bytes = blocks[i].bytes;
      neighbours_[i].reserve(2 * live.size() + 4);
      for (const size_t other : live) {
        neighbours_[i].push_back(other);
        neighbours_[other].push_back(i);
        bytes += blocks[other].bytes;
      }
      live.push_back(i);
      most_live_bytes = std::max(most_live_bytes, bytes);
    }
  }

  /// The largest first, and equal ones as they were.
  void sort_by(const auto& key) {
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return key(blocks_[i]); });
  }

  /// Each block in turn takes the lowest gap that is wide enough. With a `ceiling`, it takes the
  /// very top if that is free and the bottom is not, which keeps the free space of a chain in one
  /// piece.
  size_t place(std::vector<size_t>& offsets, size_t ceiling) const {
    offsets.assign(blocks_.size(), kUnplaced);
    size_t total = 0;
    std::vector<std::pair<size_t, size_t>> taken;
    for (const size_t i : order) {
      taken.clear();
      for (const size_t other : neighbours_[i]) {
        if (offsets[other] != kUnplaced)
          taken.emplace_back(offsets[other], offsets[other] + blocks_[other].bytes);
      }
      std::ranges::sort(taken);
      const size_t bytes = blocks_[i].bytes;
      size_t offset = 0, top = 0;
      for (const auto& [start, end] : taken) {
        top = std::max(top, end);
        if (start < offset + bytes) offset = top;
      }
      offsets[i] = offset > 0 && top + bytes <= ceiling ? ceiling - bytes : offset;
      total = std::max(total, offsets[i] + bytes);
    }
    return total;
  }

  /// Starts as that of time.
  std::vector<size_t> order;
  size_t most_live_bytes = 0;

 private:
  std::span<const LiveBlock> blocks_;
  std::vector<std::vector<size_t>> neighbours_;
};

}  // namespace

Packed pack(std::span<LiveBlock> blocks) {
  Packer packer(blocks);
  Packed best{SIZE_MAX, packer.most_live_bytes};
  std::vector<size_t> offsets;
  const auto is_tight = [&](size_t ceiling) {
    if (const size_t bytes = packer.place(offsets, ceiling); bytes < best.bytes) {
      best.bytes = bytes;
      for (size_t i = 0; i < blocks.size(); ++i) blocks[i].offset = offsets[i];
    }
    // Less than this is lost to an allocator's rounding anyway.
    return best.bytes - best.most_live_bytes <= best.most_live_bytes / 256;
  };
  const auto try_order = [&] { return is_tight(0) || is_tight(best.most_live_bytes); };
  if (try_order()) return best;
  packer.sort_by([](const LiveBlock& block) { return block.bytes; });
  if (try_order()) return best;
  packer.sort_by([](const LiveBlock& block) { return block.last - block.first; });
  try_order();
  return best;
}

}  // namespace tegula
