// Residual add, RMS norm and int8 quantisation, written as tensor code and run as one kernel.
#include <tegula/tegula.h>

#include <cmath>
#include <cstdio>
#include <vector>

namespace tg = tegula;

int main() try {
  const tg::Function add_rms_quant = tg::jit([](const tg::Tensor& x, const tg::Tensor& residual,
                                                const tg::Tensor& gamma, const tg::Scalar& eps) {
    const tg::Tensor s = x + residual;
    const tg::Tensor h = tg::cast(s, tg::float32);
    const tg::Tensor y = h * tg::rsqrt(tg::mean(h * h, -1, /*keepdim=*/true) + eps) * gamma;
    const tg::Tensor scale = tg::maximum(tg::amax(tg::abs(y), -1, /*keepdim=*/true) / 127, 1e-30);
    const tg::Tensor codes =
        tg::cast(y / scale, tg::int8, tg::Rounding::NearestEven, /*saturate=*/true);
    return std::tuple(codes, scale, s);
  });

  // An Array describes memory that you own.
  constexpr int64_t kRows = 3;
  constexpr int64_t kWidth = 1000;
  std::vector<float> data(2 * kRows * kWidth);
  for (size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));
  const tg::Array x{data.data(), tg::float32, {kRows, kWidth}};
  const tg::Array residual{&data[kRows * kWidth], tg::float32, {kRows, kWidth}};
  // Outside jit, an op runs at once.
  const tg::Tensor gamma = tg::ones({kWidth});

  std::printf("%s", add_rms_quant.compile(x, residual, gamma, 1e-6).explain().c_str());
  add_rms_quant.verify(x, residual, gamma, 1e-6);
  const std::vector<tg::Tensor> results = add_rms_quant(x, residual, gamma, 1e-6);
  std::printf("The first code is %d, at a scale of %g.\n", *results[0].array().data_as<int8_t>(),
              *results[1].array().data_as<float>());
  return 0;
} catch (const tg::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
