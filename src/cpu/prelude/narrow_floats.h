// The 16-bit floats as they lie in memory.
#pragma once

#include <stdint.h>

namespace tegula::simd {

struct Half {
  uint16_t bits;
};
struct BFloat {
  uint16_t bits;
};

}  // namespace tegula::simd
