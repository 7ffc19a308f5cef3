// A plugin with the static library inside, which uses each thing that Tegula keeps between calls.
#include "tegula/c_api.h"
#include "tegula/tegula.h"

namespace tg = tegula;

/// Says whether the results were right.
extern "C" bool use_tegula() {
  static const tg::Function kept = tg::jit([](const tg::Tensor& x) { return x + 1; });
  tg::set_num_threads(2);
  std::vector<float> data(1 << 20, 2.0F);
  const tg::Array x{data.data(), tg::float32, {std::ssize(data)}};
  const tg::Tensor y = kept(x)[0] * 2;

  int64_t size = 8;
  const TegulaTensor row = {data.data(), {TEGULA_CPU, 0}, 1, {TEGULA_FLOAT, 32, 1}, &size};
  TegulaTensor result = row;
  result.data = data.data() + size;
  TegulaPlan* plan = nullptr;
  size_t bytes = 0;
  const TegulaStatus planned =
      tegula_rms_norm_plan(&row, &row, nullptr, 1e-6, false, &result, nullptr, &plan, &bytes);
  tegula_plan_destroy(plan);
  return y.array().data_as<float>()[data.size() - 1] == 6 && planned == TEGULA_OK &&
         tegula_set_num_threads(0) == TEGULA_ERROR_VALUE;
}
