// Deals out the caller's workspace. The same requests always get the same places, so a rehearsal
// tells how much a run needs.
#pragma once

#include <algorithm>
#include <optional>

#include "support/small_buffer.h"

namespace tegula::capi {

class Workspace {
 public:
  /// What Host promises on a GPU.
  static constexpr size_t kAlignmentBytes = 256;

  explicit Workspace(size_t capacity_bytes) : capacity_bytes_(capacity_bytes) {}

  /// The offset of the first gap that is large enough, if there is one.
  std::optional<size_t> take(size_t bytes) {
    bytes = (std::max<size_t>(bytes, 1) + kAlignmentBytes - 1) & -kAlignmentBytes;
    size_t start = 0;
    size_t next = 0;
    while (next < taken_.size() && taken_[next].start - start < bytes) start = taken_[next++].end;
    if (bytes > capacity_bytes_ - start) return std::nullopt;
    taken_.append() = {start, start + bytes};
    std::ranges::rotate(taken_.span().subspan(next), taken_.span().end() - 1);
    peak_bytes_ = std::max(peak_bytes_, start + bytes);
    return start;
  }

  /// False if no block starts there.
  bool give_back(size_t offset) {
    const size_t removed = std::ranges::remove(taken_.span(), offset, &Block::start).size();
    taken_.resize(taken_.size() - removed);
    return removed > 0;
  }

  size_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Block {
    size_t start;
    size_t end;
  };

  size_t capacity_bytes_;
  size_t peak_bytes_ = 0;
  /// In order.
  SmallBuffer<Block, 256> taken_;
};

}  // namespace tegula::capi
