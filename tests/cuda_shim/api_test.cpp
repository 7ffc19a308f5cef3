// The C++ API on GPU arrays. The mock driver's device memory is host memory, so it is read in
// place.
#include <gtest/gtest.h>

#include <numeric>

#include "cpp/sandbox.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

Array counting_on_gpu(std::vector<int64_t> shape) {
  Array array = Array::allocate(int32, std::move(shape), Device::cuda());
  std::iota(array.data_as<int32_t>(), array.data_as<int32_t>() + array.numel(), 0);
  return array;
}

TEST(CudaApi, FunctionsAndOpsFollowTheirArrays) {
  const Function spread = jit([](const Tensor& x) { return amax(x, -1) - amin(x, -1); });
  const Array x = counting_on_gpu({3, 50});
  spread.verify(x);
  EXPECT_FALSE(spread.compile(x).kernels().at(0).binary.empty());

  const Tensor total = sum(spread(x)[0]);
  synchronize();
  EXPECT_EQ(total.array().device, Device::cuda());
  EXPECT_EQ(*total.array().data_as<int64_t>(), 3 * 49);
}

TEST(CudaApi, FaultsAreRaisedLaterAndDevicesDoNotMix) {
  const Array x = counting_on_gpu({4});
  floor_divide(x, x);
  sandbox::expect_error(ErrorKind::ZeroDivision, "[floor_divide]", [] { synchronize(); });
  sandbox::expect_error(ErrorKind::Value, "cuda:0", [&] { add(x, ones({4}, int32)); });
}

}  // namespace
}  // namespace tegula
