// Tile programs and products through the public C++ API.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "sandbox.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

using sandbox::expect_error;

Array normal(std::vector<int64_t> shape, unsigned seed) {
  Array array = Array::allocate(float32, std::move(shape));
  std::mt19937 random(seed);
  std::normal_distribution<float> values;
  std::generate_n(array.data_as<float>(), array.numel(), [&] { return values(random); });
  return array;
}

Array counting(std::vector<int64_t> shape) {
  Array array = Array::allocate(float32, std::move(shape));
  std::iota(array.data_as<float>(), array.data_as<float>() + array.numel(), 0.0F);
  return array;
}

std::vector<float> elements(const Tensor& tensor) {
  const float* data = tensor.array().data_as<float>();
  return {data, data + tensor.array().numel()};
}

std::string at_line(int line) { return "tiles_test.cpp:" + std::to_string(line); }

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const Scalar& scale) {
  const Scalar d = q.size(2);
  check(k.size(1) == v.size(1), "k and v differ in length");
  const Tensor out = empty(q.shape(), q.dtype());
  parallel({q.size(0), q.size(1)}, {1, 64}, [&](const Sizes& index) {
    const Scalar& h = index[0];
    const Tensor qt = view(q[h], {64, d}, {index[1], 0});
    const Tensor top = full({64, 1}, -INFINITY);
    const Tensor total = zeros({64, 1});
    const Tensor acc = zeros({64, d});
    loop(0, k.size(1), 64, [&](const Scalar& j) {
      const Tensor s = matmul(qt, view(k[h], {64, d}, {j, 0}), {.trans_b = true}) * scale;
      const Tensor new_top = maximum(top, amax(s, -1, true));
      const Tensor p = exp(s - new_top);
      const Tensor decay = exp(top - new_top);
      copy_(total, total * decay + sum(p, -1, true));
      copy_(acc, matmul(p, view(v[h], {64, d}, {j, 0}), {.acc = acc * decay}));
      copy_(top, new_top);
    });
    assemble_(out[h], acc / total, {index[1], 0});
  });
  return out;
}

TEST(Tiles, AttentionIsOneKernelAndMatchesDoubles) {
  constexpr size_t kHeads = 2;
  constexpr size_t kLength = 131;
  constexpr size_t kWidth = 20;
  const Array q = normal({kHeads, kLength, kWidth}, 0);
  const Array k = normal({kHeads, kLength, kWidth}, 1);
  const Array v = normal({kHeads, kLength, kWidth}, 2);
  const Plan plan = jit(attention).compile(q, k, v, 0.25);
  EXPECT_EQ(plan.kernels().size(), 1U);

  const std::vector<float> result = elements(plan(q, k, v, 0.25)[0]);
  ASSERT_EQ(result.size(), kHeads * kLength * kWidth);
  for (size_t row = 0; row < kHeads * kLength; ++row) {
    const float* query = q.data_as<float>() + row * kWidth;
    std::vector<double> sums(kWidth);
    double total = 0;
    for (size_t j = 0; j < kLength; ++j) {
      const size_t key = (row / kLength * kLength + j) * kWidth;
      const double weight =
          std::exp(0.25 * std::inner_product(query, query + kWidth, k.data_as<float>() + key, 0.0));
      total += weight;
      for (size_t c = 0; c < kWidth; ++c) sums[c] += weight * v.data_as<float>()[key + c];
    }
    for (size_t c = 0; c < kWidth; ++c)
      ASSERT_NEAR(result[row * kWidth + c], sums[c] / total, 2e-6);
  }
}

TEST(Tiles, BranchesAtomicsAndPieces) {
  const Function f = jit([](const Tensor& x) {
    const Tensor out = zeros({5});
    parallel(x.size(0), 2, [&](const Scalar& i) {
      const Tensor pair = view(x, {2}, {i});
      atomic_(out, pair, {0});
      when(sum(pair) < 9, [&] { atomic_(out, pair, {2}, Atomic::Max); });
    });
    depend({out});
    assemble_(out, {{x + 7, {4}}, {x[{Slice{.start = 6}}], {5}}});
    return out;
  });
  EXPECT_EQ(elements(f(counting({7}))[0]), (std::vector<float>{12, 9, 6, 3, 7}));
}

TEST(Tiles, ProductsTakeTheirOptionsByName) {
  const Function f = jit([](const Tensor& x) {
    const Tensor row = reshape(x, {1, 1, 6});
    return std::tuple(matmul(x, x, {.trans_b = true, .bias = -10, .scale = 0.5, .relu = true}),
                      conv(row, ones({1, 1, 2}), {.stride = {2}, .padding = {{1, 0}}}),
                      max_pool(row, {4}, Steps{2}));
  });
  const std::vector<Tensor> results = f.reference(counting({2, 3}));
  EXPECT_EQ(elements(results[0]), (std::vector<float>{0, 2, 2, 20}));
  EXPECT_EQ(elements(results[1]), (std::vector<float>{0, 3, 7}));
  EXPECT_EQ(elements(results[2]), (std::vector<float>{3, 5}));
}

void expect_refusal(ErrorKind kind, const std::string& fix, int line,
                    const std::function<void(const Tensor&)>& body) {
  const auto call = [&] { jit([&](const Tensor& x) { body(x); }).reference(counting({4})); };
  expect_error(kind, fix, call);
  expect_error(kind, at_line(line), call);
}

TEST(Tiles, StateInCapturedVariablesIsRefusedWithItsLine) {
  expect_refusal(ErrorKind::Trace, "update it in place", __LINE__ + 2, [](const Tensor& x) {
    Tensor most = x[0];
    loop(0, 4, 1, [&](const Scalar& i) { most = maximum(most, x[i]); });
  });
  expect_refusal(ErrorKind::Trace, "from the loop variable", __LINE__ + 2, [](const Tensor& x) {
    int64_t offset = 0;
    loop(0, 4, 1, [&](const Scalar& /*i*/) { copy_(x[offset++], 1); });
  });
  expect_refusal(ErrorKind::Trace, "update it in place", __LINE__ + 4, [](const Tensor& x) {
    Tensor a = x + 1;
    Tensor b = x + 2;
    loop(0, 4, 1, [&](const Scalar& /*i*/) {
      a += b;
      std::swap(a, b);
    });
  });
}

TEST(Tiles, ValuesStayInTheirBodyAndOutOfTheHostsIf) {
  expect_refusal(ErrorKind::Trace, "used outside it", __LINE__ + 3, [](const Tensor& x) {
    Tensor y = x;
    when(x[0] > 0, [&] { y = x + 1; });
    x += y;
  });
  expect_refusal(ErrorKind::Trace, "used outside it", __LINE__ + 2, [](const Tensor& x) {
    Scalar last = 0;
    parallel(4, 1, [&](const Scalar& i) { last = i; });
    copy_(x, last);
  });
  const Function branches = jit([](const Tensor& x) {
    loop(0, 4, 1, [&](const Scalar& i) {
      if (i > 1) copy_(x[i], 0);
    });
  });
  expect_error(ErrorKind::Trace, "tg.when", [&] { branches(counting({4})); });
}

TEST(Tiles, ARaceNamesBothLines) {
  for (const int line : {__LINE__ + 3, __LINE__ + 4}) {
    expect_refusal(ErrorKind::Value, "race", line, [](const Tensor& x) {
      parallel(4, 1, [&](const Scalar& i) {
        const Tensor other = exp(x[3 - i]);
        copy_(x[i], other);
      });
    });
  }
}

}  // namespace
}  // namespace tegula
