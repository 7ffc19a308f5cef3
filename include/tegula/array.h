#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "tegula/dtype.h"

namespace tegula {

/// Real elements in host memory. Copying an Array copies the description, not the elements.
struct Array {
  void* data = nullptr;
  DType dtype = float32;
  std::vector<int64_t> shape;
  /// In elements; any sign. Empty means contiguous.
  std::vector<int64_t> strides = {};
  bool read_only = false;
  /// Keeps `data` alive, if the array owns it.
  std::shared_ptr<void> owner = {};

  /// New contiguous memory, not yet written.
  static Array allocate(DType dtype, std::vector<int64_t> shape);

  int64_t numel() const;

  template <typename T>
  T* data_as() const {
    return static_cast<T*>(data);
  }
};

}  // namespace tegula
