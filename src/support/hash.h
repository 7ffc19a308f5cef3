#pragma once

#include <cstddef>

namespace tegula {

/// Folds `value` into a hash-table hash. The multiplier is 2^64 over the golden ratio.
inline size_t mix_hash(size_t seed, size_t value) {
  return ((seed << 5 | seed >> 59) ^ value) * 0x9e3779b97f4a7c15U;
}

}  // namespace tegula
