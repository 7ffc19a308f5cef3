#include "ir/minifloat.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "support/fail.h"

namespace tegula::ir {
namespace {

using Ladder = std::vector<Minifloat::Rung>;

/// Exponent and fraction fields as in IEEE 754, for the codes up to `last`.
Ladder with_subnormals(int fraction, int bias, Bits last) {
  Ladder ladder;
  for (Bits code = 0; code <= last; ++code) {
    const int field = static_cast<int>(code >> fraction);
    const Bits one = Bits{1} << fraction;
    const auto steps = static_cast<Exact>(code % one + (field > 0 ? one : 0));
    ladder.push_back({std::ldexp(steps, std::max(field, 1) - bias - fraction), code});
  }
  return ladder;
}

Ladder powers_of_two() {
  Ladder ladder;
  for (int code = 0; code <= 0xff; ++code)
    ladder.push_back({std::ldexp(Exact{1}, code - 127), static_cast<Bits>(code)});
  return ladder;
}

/// HiFloat8 (arXiv 2409.16626): a prefix, the exponent's sign and low bits, and the fraction.
Exact tapered_magnitude(int code) {
  if (code < 0x08) return code == 0 ? 0 : std::ldexp(Exact{1}, code - 23);
  if (code < 0x10) return code / 8.0L;
  const int exponent_bits = code < 0x20 ? 0 : code >> 5;
  const int fraction = std::min(3, 4 - exponent_bits);
  const int leading = 1 << exponent_bits;
  const int field = code >> fraction;
  const int exponent = leading + field % leading;
  return std::ldexp(static_cast<Exact>((1 << fraction) + code % (1 << fraction)),
                    ((field & leading) != 0 ? -exponent : exponent) - fraction);
}

Ladder tapered() {
  Ladder ladder;
  for (int code = 0; code < 0x80; ++code)
    ladder.push_back({tapered_magnitude(code), static_cast<Bits>(code)});
  std::ranges::sort(ladder, {}, &Minifloat::Rung::magnitude);
  return ladder;
}

/// A static with a destructor would be gone before exit handlers that call Tegula.
template <DType Format>
std::span<const Minifloat::Rung> kept(const Ladder& ladder) {
  static std::array<Minifloat::Rung, 256> rungs;
  return {rungs.begin(), std::ranges::copy(ladder, rungs.begin()).out};
}

/// Whether a magnitude strictly between two rungs goes to the upper.
bool rounds_up(Exact magnitude, const Minifloat::Rung& below, const Minifloat::Rung& above,
               Rounding rounding, bool negative) {
  const Exact middle = (below.magnitude + above.magnitude) / 2;
  const bool above_is_odd = above.code % 2 == 1;
  switch (rounding) {
    case Rounding::NearestEven: return magnitude == middle ? !above_is_odd : magnitude > middle;
    case Rounding::NearestAway: return magnitude >= middle;
    case Rounding::Floor: return negative;
    case Rounding::Ceil: return !negative;
    case Rounding::Trunc: return false;
    case Rounding::Odd: return above_is_odd;
  }
  bug("unknown rounding");
}

}  // namespace

const Minifloat& minifloat(DType dtype) {
  static const Minifloat e4m3{kept<float8_e4m3fn>(with_subnormals(3, 7, 0x7f)), 0x80, 0x7f, false};
  static const Minifloat e5m2{kept<float8_e5m2>(with_subnormals(2, 15, 0x7c)), 0x80, 0x7e, true};
  static const Minifloat e8m0{kept<float8_e8m0>(powers_of_two()), 0, 0xff, false};
  static const Minifloat e2m1 = [] {
    Ladder ladder = with_subnormals(1, 1, 0x8);
    ladder.back().code = ladder.rbegin()[1].code;  // it always saturates
    return Minifloat{kept<float4_e2m1>(ladder), 0x8, 0, false};
  }();
  static const Minifloat hif8{kept<hifloat8>(tapered()), 0x80, 0x80, true};
  switch (dtype) {
    case float8_e4m3fn: return e4m3;
    case float8_e5m2: return e5m2;
    case float8_e8m0: return e8m0;
    case float4_e2m1: return e2m1;
    case hifloat8: return hif8;
    default: bug("not a float of 8 bits or fewer");
  }
}

Exact Minifloat::decode(Bits bits) const {
  const auto rung = std::ranges::find(ladder, bits & ~sign_bit, &Rung::code);
  const bool overflows = rung == ladder.end() - 1;
  if (rung == ladder.end() || (overflows && !has_infinity) || (bits == nan && nan != 0)) return NAN;
  const Exact magnitude = overflows ? INFINITY : rung->magnitude;
  return (bits & sign_bit) != 0 ? -magnitude : magnitude;
}

Bits Minifloat::encode(Exact value, Rounding rounding, bool saturate) const {
  if (std::isnan(value) || (value < 0 && sign_bit == 0)) return nan;
  // Powers of two have no last bit to make even.
  if (sign_bit == 0 && rounding == Rounding::NearestEven) rounding = Rounding::NearestAway;
  const bool negative = std::signbit(value);
  const Exact magnitude = std::clamp(std::fabs(value), ladder[0].magnitude, overflow().magnitude);
  auto rung = std::ranges::lower_bound(ladder, magnitude, {}, &Rung::magnitude);
  if (rung->magnitude != magnitude && !rounds_up(magnitude, rung[-1], *rung, rounding, negative))
    --rung;
  const bool stays_finite =
      saturate || (std::isfinite(value) && !overflows_to_infinity(rounding, negative));
  if (rung == ladder.end() - 1 && stays_finite) --rung;
  // HiFloat8 has its NaN in place of -0.
  const Bits with_sign = rung->code | (negative ? sign_bit : 0);
  return with_sign == nan ? rung->code : with_sign;
}

}  // namespace tegula::ir
