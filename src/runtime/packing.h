// Gives blocks of memory places in one larger block, so that those that live together lie apart.
#pragma once

#include <cstddef>
#include <span>

namespace tegula {

struct LiveBlock {
  /// The first and the last moment at which it is live.
  int first;
  int last;
  size_t bytes;
  size_t offset = 0;
};

struct Packed {
  size_t bytes;
  /// No packing is smaller. Most reach it, but the best is too hard to find in general.
  size_t most_live_bytes;
};

/// Sets the offsets, which any common divisor of the sizes divides.
Packed pack(std::span<LiveBlock> blocks);

}  // namespace tegula
