// Ordinary C++ lines write where they seem to, or are refused.
#include <gtest/gtest.h>

#include "arrays.h"
#include "sandbox.h"

namespace tegula {
namespace {

using sandbox::counting;
using sandbox::elements;
using sandbox::expect_error;
using Floats = std::vector<float>;

TEST(Writes, AssignmentToAnIndexWrites) {
  const Function swap_in = jit([](const Tensor& x) {
    x[0] = x[1] * 2;
    x[{1, 0}] = -1;
  });
  const Array x = counting({2, 2});
  swap_in.reference(x);
  EXPECT_EQ(elements(x), (Floats{4, 6, -1, 3}));
}

TEST(Writes, AssignmentToAVariableMovesTheHandle) {
  const Array x = counting({2});
  Tensor handle = x;
  handle = counting({3});
  EXPECT_EQ(elements(x), (Floats{0, 1}));
  EXPECT_EQ(elements(handle), (Floats{0, 1, 2}));
}

TEST(Writes, ViewsOfRealArraysReachThem) {
  const Tensor x = counting({2, 3});
  const Tensor column = x.T()[1];
  x[0] = 7;
  EXPECT_EQ(elements(column), (Floats{7, 4}));
  column += 1;
  copy_(split(x, 2, 1)[1], -1);
  EXPECT_EQ(elements(column), (Floats{8, 5}));
  EXPECT_EQ(elements(x), (Floats{7, 8, -1, 3, 5, -1}));
}

TEST(Writes, ACopyThatLooksLikeAViewCannotBeWritten) {
  const Tensor x = counting({2, 3});
  expect_error(ErrorKind::Value, "read-only", [&] { flatten(x)[0] = 1; });
  expect_error(ErrorKind::Value, "read-only", [&] { x.to(float32) += 1; });
}

TEST(Writes, AVariableAssignedInABodyCannotBeUsedAfterIt) {
  const auto refused = [](const auto& body) {
    expect_error(ErrorKind::Trace, "in the body of",
                 [&] { jit(body).reference(counting({2}), 0); });
  };
  refused([](const Tensor& x, const Scalar& n) {
    const Tensor doubled = x * 2;
    Tensor chosen = x;
    when(n > 0, [&] { chosen = doubled; });
    return chosen + 0;
  });
  refused([](const Tensor& x, const Scalar& n) {
    Tensor a = x * 2;
    Tensor b = x * 3;
    loop(0, n, 1, [&](const Scalar&) { std::swap(a, b); });
    return a;
  });
  refused([](const Tensor& x, const Scalar& n) {
    Scalar count = 0;
    loop(0, n, 1, [&](const Scalar&) { ++count; });
    return x * count;
  });
}

TEST(Writes, ATensorUpdatedInABodyCanBe) {
  const Function grow = jit([](const Tensor& x, const Scalar& n) {
    Tensor total = clone(x);
    loop(0, n, 1, [&](const Scalar&) { total = copy_(total, total + x); });
    return total;
  });
  EXPECT_EQ(elements(grow.reference(counting({2}), 0)[0]), (Floats{0, 1}));
  EXPECT_EQ(elements(grow.reference(counting({2}), 3)[0]), (Floats{0, 4}));
}

TEST(Writes, ScalarsTakeCompoundAssignment) {
  const auto steps = [](auto n) {
    n += 5;
    n *= 3;
    n -= 1;
    n %= 11;
    n <<= 2;
    n |= 1;
    return ++n;
  };
  const Function traced = jit([&](const Scalar& n) { return steps(n); });
  for (const int64_t n : {0, 4, 9}) EXPECT_EQ(elements<int64_t>(traced(n)[0])[0], steps(n));
  expect_error(ErrorKind::Overflow, "does not fit int64", [&] { traced(INT64_MAX / 2); });
}

TEST(Writes, ListsOfTensorsMayBeAnyRange) {
  const Function reverse = jit([](const Tensor& x) {
    std::vector<Tensor> parts = split(x, 1);
    std::reverse(parts.begin(), parts.end());
    return std::pair(cat(parts), stack(std::array{x, x}));
  });
  const std::vector<Tensor> results = reverse.reference(counting({3}));
  EXPECT_EQ(elements(results[0]), (Floats{2, 1, 0}));
  EXPECT_EQ(elements(results[1]), (Floats{0, 1, 2, 0, 1, 2}));
}

}  // namespace
}  // namespace tegula
