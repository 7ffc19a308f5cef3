// Many threads trace, compile, call, verify and profile the same functions at once. It is a program
// of its own, so that it is quick to build under TSan.
#include <gtest/gtest.h>

#include <barrier>
#include <numeric>
#include <thread>

#include "tegula/tegula.h"

namespace tegula {
namespace {

constexpr int kThreads = 6;

void on_each_thread(const std::function<void(int)>& work) {
  std::barrier start(kThreads);
  std::vector<std::jthread> threads;
  for (int number = 0; number < kThreads; ++number) {
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      work(number);
    });
  }
}

/// It has several kernels, with workspace between them.
Function shares_of_the_total() {
  return jit([](const Tensor& x, const Scalar& scale) { return sum(x, 0) * scale / sum(x); });
}

void check_call(const auto& callable, int64_t rows, int64_t width) {
  std::vector<double> data(rows * width, 3);
  const Tensor shares = callable(Array{data.data(), float64, {rows, width}}, 2.0)[0];
  const double* first = shares.array().data_as<double>();
  EXPECT_NEAR(std::accumulate(first, first + width, 0.0), 2, 1e-12);
}

TEST(Concurrency, ThreadsShareAFunctionWhileItIsTracedAndCompiled) {
  const Function function = shares_of_the_total();
  on_each_thread([&](int number) {
    for (int turn = 0; turn < 200; ++turn) check_call(function, 1 + turn, 1 + (number + turn) % 6);
  });
}

TEST(Concurrency, PlansAreCalledVerifiedAndProfiledAtOnce) {
  const Function function = shares_of_the_total();
  std::vector<double> ones(12, 1);
  const Array x{ones.data(), float64, {3, 4}, {}, /*read_only=*/true};
  const Plan plan = function.compile(x, 2.0);
  const Profile whole;
  on_each_thread([&](int number) {
    for (int turn = 0; turn < 20; ++turn) {
      const Profile own;
      check_call(plan, 2 + turn, 4);
      if (number == 0) function.verify(x, 2.0);
      if (number == 1) function.reference(x, 2.0);
      if (number == 2 && turn == 0) {
        EXPECT_FALSE(own.kernels().empty());
      }
    }
  });
  EXPECT_GE(whole.kernels()[0].launches, kThreads * 20);
}

TEST(Concurrency, AFaultBelongsToItsOwnCall) {
  const Function divide = jit([](const Tensor& x) { return floor_divide(12, x); });
  on_each_thread([&](int number) {
    for (int turn = 0; turn < 200; ++turn) {
      int64_t divisor = number % 3;
      const Array x{&divisor, int64, {1}};
      if (divisor == 0) {
        EXPECT_THROW(divide(x), Error);
      } else {
        EXPECT_EQ(*divide(x)[0].array().data_as<int64_t>(), 12 / divisor);
      }
    }
  });
}

}  // namespace
}  // namespace tegula
