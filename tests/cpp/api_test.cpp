// The public C++ API, as a user meets it.
#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "arrays.h"
#include "sandbox.h"

namespace tegula {
namespace {

using sandbox::counting;
using sandbox::elements;
using sandbox::expect_error;

TEST(Api, SoftmaxIsOneKernelForAnyBatchAndMatchesDoubles) {
  const Function scaled =
      jit([](const Tensor& x, const Scalar& scale) { return softmax(x * scale, -1); });
  const Plan plan = scaled.compile(counting({2, 37}), 1.0);
  EXPECT_EQ(plan.kernels().size(), 1U);

  const NoCompile no_compile;
  const std::vector<float> result = elements(plan(counting({5, 37}), 0.25)[0]);
  double total = 0;
  for (int i = 0; i < 37; ++i) total += std::exp(0.25 * i);
  ASSERT_EQ(result.size(), 5U * 37);
  for (size_t i = 0; i < result.size(); ++i) {
    EXPECT_NEAR(result[i] * total / std::exp(0.25 * static_cast<double>(i % 37)), 1, 1e-6);
  }
  EXPECT_EQ(elements(scaled(counting({5, 37}), 0.25)[0]), result);
  expect_error(ErrorKind::Value, "arguments differ", [&] { plan(counting({5, 38}), 0.25); });
}

TEST(Api, OpsOnRealArraysRunAtOnce) {
  const Array x = counting({2, 3});
  EXPECT_EQ(elements(sum(x, 0)), (std::vector<float>{3, 5, 7}));
  EXPECT_EQ(elements(Tensor(x).T()), (std::vector<float>{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(elements(Tensor(x)[{1, Slice{.step = -1}}]), (std::vector<float>{5, 4, 3}));
  EXPECT_EQ(elements<int64_t>(max(x, 1).indices), (std::vector<int64_t>{2, 2}));
  EXPECT_EQ(elements<int64_t>(arange(3)), (std::vector<int64_t>{0, 1, 2}));
  x += 1;
  EXPECT_EQ(elements(x), (std::vector<float>{1, 2, 3, 4, 5, 6}));
}

TEST(Api, CombinersTakeSeveralTensors) {
  using Tensors = std::vector<Tensor>;
  const Array x = counting({4});
  const auto linear = [](const Tensors& left, const Tensors& right) {
    return Tensors{left[0] * right[0], left[1] * right[0] + right[1]};
  };
  EXPECT_EQ(elements(associative_scan(linear, {x, x}, 0)[1]), (std::vector<float>{0, 1, 4, 15}));
  const auto limits = [](const Tensors& left, const Tensors& right) {
    return Tensors{minimum(left[0], right[0]), maximum(left[1], right[1])};
  };
  const Tensors found = reduce(limits, {x, x}, 0, {-1, 2});
  EXPECT_EQ(elements(found[0]), std::vector<float>{-1});
  EXPECT_EQ(elements(found[1]), std::vector<float>{3});
}

TEST(Api, WritesReachArgumentsButVerifyLeavesThem) {
  const Function shift =
      jit([](const Tensor& x) { copy_(x[{Slice{.start = 1}}], x[{Slice{.stop = -1}}]); });
  const Array x = counting({4});
  shift.verify(x);
  EXPECT_EQ(elements(x), (std::vector<float>{0, 1, 2, 3}));
  EXPECT_TRUE(shift(x).empty());
  EXPECT_EQ(elements(x), (std::vector<float>{0, 0, 1, 2}));
  shift.reference(x);
  EXPECT_EQ(elements(x), (std::vector<float>{0, 0, 0, 1}));
}

TEST(Api, FunctionsInlineAndSizesGuard) {
  const Function twice = jit([](const Tensor& x) { return x * 2; });
  const Function outer = jit([&](const Tensor& x) {
    return std::pair(x.size(0) > 2 ? twice(x)[0] + 1 : x + 0, x.numel());
  });
  EXPECT_EQ(outer.compile(counting({3, 1})).kernels().size(), 1U);
  EXPECT_EQ(elements(outer(counting({3, 1}))[0]), (std::vector<float>{1, 3, 5}));
  EXPECT_EQ(elements(outer(counting({2, 1}))[0]), (std::vector<float>{0, 1}));
  EXPECT_EQ(elements<int64_t>(outer(counting({7, 1}))[1]), std::vector<int64_t>{7});
}

TEST(Api, ErrorsNameTheOpTheShapesAndTheLine) {
  const int line = __LINE__ + 1;
  const Function adder = jit([](const Tensor& x, const Tensor& y) { return x + y; });
  const auto call = [&] { adder(counting({2, 3}), counting({4})); };
  expect_error(ErrorKind::Value, "[add] shapes [2, 3] and [4] do not broadcast", call);
  expect_error(ErrorKind::Value, "api_test.cpp:" + std::to_string(line), call);
  expect_error(ErrorKind::Type, "takes 2 arguments, got 1", [&] { adder(counting({2})); });
  expect_error(ErrorKind::Type, "argument 1 must be a tensor", [&] { adder(counting({2}), 1); });
  expect_error(ErrorKind::Value, "has no data",
               [&] { adder(Array{nullptr, float32, {2}}, counting({2})); });

  std::optional<Tensor> leaked;
  jit([&](const Tensor& x) { leaked = x; })(counting({2}));
  expect_error(ErrorKind::Trace, "after its trace had ended", [&] { exp(*leaked); });
}

TEST(Api, AGradientIsDerivedOnRealArraysAndInsideJit) {
  const auto cubes = [](const Tensors& x) { return sum(x[0] * x[0] * x[1] + stop_gradient(x[0])); };
  const Tensor x = clone(counting({3}));
  const Tensors slopes = grad(cubes, {x, x});
  EXPECT_EQ(elements(slopes[0]), (std::vector<float>{0, 2, 8}));
  EXPECT_EQ(elements(slopes[1]), (std::vector<float>{0, 1, 4}));

  const auto passes = [](const Backward& given) { return Gradients{*given.cotangents[0] * 2}; };
  const auto rounded = [&](const Tensors& inputs) {
    return custom_vjp([](const Tensors& v) { return Tensors{floor(v[0])}; }, passes, inputs);
  };
  const Function pulled = jit([&](const Tensor& v) { return vjp(rounded, {v}).pullback({v}); });
  EXPECT_EQ(elements(pulled(x)[0]), (std::vector<float>{0, 2, 4}));
  expect_error(ErrorKind::Trace, "only inside a jit function", [&] { vjp(rounded, {x}); });
}

TEST(Api, ThreadsShareOneFunction) {
  const Function total = jit([](const Tensor& x) { return sum(x, -1); });
  std::vector<std::thread> threads;
  for (int64_t width = 1; width <= 8; ++width) {
    threads.emplace_back([&total, width] {
      for (int64_t rows = 1; rows < 50; ++rows) {
        EXPECT_EQ(elements(total(counting({rows, width}))[0]).front(),
                  static_cast<float>(width * (width - 1)) / 2);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Api, ResultsHaveTheDimOrderThatWasAskedFor) {
  Array columns = counting({2, 3});
  columns.strides = {1, 2};
  const auto body = [](const Tensor& x) { return std::pair(x + 1, with_dim_order(x.T(), {1, 0})); };
  const std::vector<Tensor> kept = jit(body, {.order = ResultOrder::Keep})(columns);
  EXPECT_EQ(kept[0].array().strides, (std::vector<int64_t>{1, 2}));
  EXPECT_EQ(elements(kept[0]), (std::vector<float>{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(kept[1].array().strides, (std::vector<int64_t>{1, 3}));
  EXPECT_EQ(elements(kept[1]), (std::vector<float>{0, 2, 4, 1, 3, 5}));
  EXPECT_EQ(jit(body).reference(columns)[0].array().strides, (std::vector<int64_t>{3, 1}));
}

}  // namespace
}  // namespace tegula
