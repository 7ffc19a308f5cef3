#pragma once

#include "tegula/array.h"

namespace tegula {

/// Where a call's work goes.
struct Stream {
  Device device = {};
  /// On a GPU, a CUstream. Null is the legacy default stream.
  void* handle = nullptr;
};

}  // namespace tegula
