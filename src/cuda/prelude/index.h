// Arithmetic on sizes, indices and addresses.
#pragma once

#include "types.h"

namespace tegula::simt {

TEGULA_DEVICE int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
TEGULA_DEVICE int64_t max(int64_t a, int64_t b) { return a > b ? a : b; }

// Rounds down, and gives 0 unless b is positive. A GPU has no integer divider, and its routine for
// 64 bits is several times as long as that for 32.
TEGULA_DEVICE int64_t floor_div(int64_t a, int64_t b) {
  if (b <= 0) return 0;
  if ((b & (b - 1)) == 0) return a >> ptx::count_ones(b - 1);
  // For a negative a, the result is ~(~a / b).
  const int64_t flip = a >> 63;
  const uint64_t dividend = a ^ flip, divisor = b;
  const bool both_fit = (dividend | divisor) >> 32 == 0;
  return flip ^ int64_t(both_fit ? uint32_t(dividend) / uint32_t(divisor) : dividend / divisor);
}

// A run-time float travels among the sizes as the bits of a double.
TEGULA_DEVICE double real_of(int64_t bits) { return detail::as<double>(bits); }
TEGULA_DEVICE int64_t bits_of_real(double value) { return detail::as<int64_t>(value); }

// For a constant `k`, as that of an unrolled loop is.
template <class... Rest>
TEGULA_DEVICE int nth(int k, Rest... numbers) {
  int position = 0, found = 0;
  ((found = position++ == k ? numbers : found), ...);
  return found;
}

// `bytes` is a power of two.
TEGULA_DEVICE bool is_aligned(const void* address, int bytes) {
  return (reinterpret_cast<uint64_t>(address) & (bytes - 1)) == 0;
}

}  // namespace tegula::simt
