// Failed checks whose message shows values.
#pragma once

#include "load_store.h"

namespace tegula::simd {

// Leaves the values at the start of the kernel's scratch, and returns `status`.
TEGULA_OUTLINE int fault(int status, char* scratch, int64_t first, int64_t second) {
  detail::write(scratch, first);
  detail::write(scratch + sizeof first, second);
  return status;
}

// The first lane of `x` in which `failed` holds.
TEGULA_OUTLINE int64_t culprit(Mask failed, I64 x) {
  int64_t lanes[kLanes];
  store(lanes, x);
  int lane = 0;
  while (!any(bit_and(failed, lanes_between(lane, lane + 1)))) ++lane;
  return lanes[lane];
}

}  // namespace tegula::simd
