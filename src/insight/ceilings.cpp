#include "insight/ceilings.h"

#include <algorithm>
#include <bit>
#include <map>

#include "runtime/recorder.h"
#include "support/lasting.h"
#include "tegula/jit.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

struct Measured {
  std::map<std::vector<int64_t>, double> seconds;
};

/// The time that `function` takes on an array of ones. Of a kind, only the first is measured.
double measured(const Function& function, Device device, DType dtype, std::vector<int64_t> shape) {
  std::vector<int64_t> key = shape;
  key.insert(key.end(), {device.cuda_index, static_cast<int64_t>(dtype), get_num_threads()});
  if (const Lasting<Measured> known; known->seconds.contains(key)) return known->seconds[key];

  const Tensor ones = Array::allocate(dtype, std::move(shape), device);
  {
    const Recorder unseen(Recorder::Of::ThisThreadAlone);
    jit([](const Tensor& x) { copy_(x, 1); }, {.dynamic = true})(ones);
  }
  const double seconds = seconds_in_kernels([&] { function(ones); });
  return Lasting<Measured>()->seconds[key] = seconds;
}

}  // namespace

double copy_seconds(Device device, double bytes) {
  // Caches make the rate depend on the size, up to one that none of them holds.
  constexpr double kFewestElements = 16, kMostElements = 1 << 25;
  const double elements = std::max(bytes / (2 * itemsize(float32)), kFewestElements);
  const auto sample =
      static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(std::min(elements, kMostElements))));
  const Function copy = jit([](const Tensor& x) { return clone(x); }, {.dynamic = true});
  return measured(copy, device, float32, {sample}) * elements / static_cast<double>(sample);
}

double product_seconds(Device device, DType operand, double operations) {
  if (operations == 0) return 0;
  const int64_t side = device.is_cuda() ? 4096 : 768;
  const Function square = jit([](const Tensor& x) { return matmul(x, x); }, {.dynamic = false});
  return measured(square, device, operand, {side, side}) * operations /
         static_cast<double>(2 * side * side * side);
}

}  // namespace tegula
