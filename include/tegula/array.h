#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tegula/dtype.h"

namespace tegula {

/// Where elements are, and so where a call on them runs. By default, the CPU.
struct Device {
  /// CUDA's number for the GPU; -1 is the CPU.
  int cuda_index = -1;

  static constexpr Device cuda(int index = 0) { return {index}; }
  constexpr bool is_cuda() const { return cuda_index != -1; }
  bool operator==(const Device&) const = default;
};

/// As "cpu" or "cuda:0".
std::string to_string(Device device);

/// Real elements in memory. Copying an Array copies the description, not the elements.
///
/// 4-bit elements lie two to a byte along the last dim, the even one in the low half. Each row
/// starts on a byte, so the last stride must be 1 and the others even.
struct Array {
  void* data = nullptr;
  DType dtype = float32;
  std::vector<int64_t> shape;
  /// In elements; any sign. Empty means contiguous.
  std::vector<int64_t> strides = {};
  bool read_only = false;
  /// Keeps `data` alive, if the array owns it.
  std::shared_ptr<void> owner = {};
  /// On a GPU, `data` is a device address in its primary context, as `cudaMalloc` gives.
  Device device = {};

  /// New contiguous memory, not yet written. On a GPU it is allocated, and later freed, in the
  /// order of this thread's current stream.
  static Array allocate(DType dtype, std::vector<int64_t> shape, Device device = {});

  int64_t numel() const;

  template <typename T>
  T* data_as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace tegula
