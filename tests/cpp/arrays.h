// Small arrays for tests of the public API.
#pragma once

#include <numeric>

#include "tegula/tegula.h"

namespace tegula::sandbox {

inline Array counting(std::vector<int64_t> shape) {
  Array array = Array::allocate(float32, std::move(shape));
  std::iota(array.data_as<float>(), array.data_as<float>() + array.numel(), 0.0F);
  return array;
}

template <typename T = float>
std::vector<T> elements(const Tensor& tensor) {
  const Array& array = tensor.array();
  return {array.data_as<T>(), array.data_as<T>() + array.numel()};
}

}  // namespace tegula::sandbox
