// The 8- and 4-bit dtypes and quantisation through the C++ API.
#include <gtest/gtest.h>

#include "sandbox.h"
#include "tegula/tegula.h"

namespace tegula {
namespace {

using sandbox::expect_error;
using Bytes = std::vector<uint8_t>;

template <typename T>
std::vector<T> first(size_t count, const Tensor& tensor) {
  return {tensor.array().data_as<T>(), tensor.array().data_as<T>() + count};
}

TEST(Formats, FourBitArraysArePackedAndOddRowsEndWithZero) {
  std::vector<float> values = {1, -2, 3, -8, 7, 100};
  const Tensor q = quantize(Array{values.data(), float32, {2, 3}}, 1.0, {.dtype = int4});
  EXPECT_EQ(q.dtype(), int4);
  EXPECT_EQ(q.array().shape, (std::vector<int64_t>{2, 3}));
  EXPECT_EQ(q.array().strides, (std::vector<int64_t>{4, 1}));
  EXPECT_EQ(first<uint8_t>(4, q), (Bytes{0xe1, 0x03, 0x78, 0x07}));
  EXPECT_EQ(first<float>(6, dequantize(q, 0.5)), (std::vector<float>{0.5, -1, 1.5, -4, 3.5, 3.5}));
}

TEST(Formats, OddAndEvenRowsOfTheSameBytesAreToldApart) {
  Bytes bytes = {0x21, 0x43, 0xff, 0x65, 0x87};
  const Function reverse = jit([](const Tensor& x) { return flip(x, 1); }, {.dynamic = true});
  const Array even{bytes.data(), uint4, {2, 4}, {6, 1}};
  const Array odd{bytes.data(), uint4, {2, 3}, {6, 1}};
  EXPECT_EQ(first<uint8_t>(4, reverse(even)[0]), (Bytes{0x34, 0x12, 0x78, 0x56}));
  EXPECT_EQ(first<uint8_t>(4, reverse(odd)[0]), (Bytes{0x23, 0x01, 0x67, 0x05}));
  reverse.verify(odd);
}

TEST(Formats, WhatPackedElementsCannotDoIsRefused) {
  Array array = Array::allocate(float4_e2m1, {2, 3});
  expect_error(ErrorKind::Value, "share bytes", [&] { copy_(array, 1.0); });
  array.strides = {3, 1};
  expect_error(ErrorKind::Value, "start on a byte", [&] { clone(array); });
  array.strides = {2, 2};
  expect_error(ErrorKind::Value, "last stride must be 1", [&] { clone(array); });
}

TEST(Formats, MxBlocksMultiply) {
  std::vector<float> values = {500, 1};
  const std::vector<Tensor> mx = quantize_mx(Array{values.data(), float32, {1, 2}}, float8_e4m3fn,
                                             {.scale_rounding = ScaleRounding::Ceil});
  EXPECT_EQ(first<uint8_t>(1, mx[1]), Bytes{128});
  const Tensor square = matmul_mx(mx[0], mx[1], mx[0], mx[1], {.trans_b = true}, false, true);
  EXPECT_EQ(first<float>(1, square)[0], 512 * 512 + 1);
}

}  // namespace
}  // namespace tegula
