// What the tests of the CUDA prelude and of the host shim share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <type_traits>
#include <vector>

#include "cuda_shim/simt.h"

// After the shim, which it builds on.
#include "cuda/prelude/prelude.h"
#include "ir/primitive.h"

namespace tegula::simt {

using ir::Bits;
using ir::Primitive;

template <class T>
DType dtype_of() {
  if constexpr (std::is_same_v<T, Bool>) return bool_;
  if constexpr (std::is_same_v<T, Half>) return float16;
  if constexpr (std::is_same_v<T, BFloat>) return bfloat16;
  if constexpr (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  return ir::integer_dtype(sizeof(T), std::is_signed_v<T>);
}

template <class T>
Register<T> from_bits(Bits bits) {
  return splat(detail::as<T>(static_cast<detail::Bits<T>>(bits)));
}

template <class T>
Bits to_bits(Register<T> value) {
  T stored;
  store(&stored, value);
  return detail::as<detail::Bits<T>>(stored);
}

/// Zeros, limits, NaN and powers of two with their neighbours, and `random_count` other patterns.
inline std::vector<Bits> edge_values(DType dtype, int random_count = 16) {
  if (dtype == bool_) return {0, 1};
  const Bits all = ~Bits{0} >> (64 - ir::bit_width(dtype));
  std::vector<Bits> values;
  for (const ir::Exact size :
       {0.0L,    0.5L,    1.0L,    1.5L,           2.5L,      6.0L,     32.0L,
        64.0L,   127.5L,  255.5L,  65520.0L,       0x1p-126L, 0x1p-25L, 0x1p24L,
        0x1p31L, 0x1p32L, 0x1p53L, 0x1.000001p62L, 0x1p63L,   0x1p64L,  HUGE_VALL}) {
    for (const Bits bits : {ir::encode(size, dtype), ir::encode(-size, dtype)}) {
      for (const Bits near : {bits - 1, bits, bits + 1}) values.push_back(near & all);
    }
  }
  std::mt19937_64 random;
  for (int i = 0; i < random_count; ++i) values.push_back(random() & all);
  if (is_float(dtype)) {
    // C libraries differ on whether pow and hypot may ignore a signalling NaN.
    for (Bits& bits : values) {
      if (ir::is_nan(bits, dtype)) bits |= Bits{1} << (ir::fraction_bits(dtype) - 1);
    }
  }
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

inline bool agree(Bits got, Bits expected, DType dtype, bool exact = true) {
  if (ir::is_nan(got, dtype) || ir::is_nan(expected, dtype)) {
    return ir::is_nan(got, dtype) && ir::is_nan(expected, dtype);
  }
  return exact ? got == expected : ir::ulp_distance(got, expected, dtype) <= ir::kInexactUlps;
}

/// The launch's error, or "".
template <class Body>
std::string launch(int64_t blocks, int threads, const Body& body,
                   int64_t dynamic_shared_bytes = 0) {
  const auto kernel = [](const void* words) { (*static_cast<const Body*>(words))(); };
  const char* const error =
      tegula_simt_launch(kernel, &body, blocks, threads, dynamic_shared_bytes);
  return error == nullptr ? "" : error;
}

#define EXPECT_ERROR(error, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, error)

}  // namespace tegula::simt
