#include "passes/minifloat_codes.h"

#include <cmath>

#include "ir/minifloat.h"

namespace tegula::passes {

using namespace ir;

namespace {

// The fields of an f32.
constexpr int kFraction = 23;
constexpr int kBias = 127;
constexpr int kMagnitudeMask = 0x7fffffff;
constexpr int kInfinity = 0x7f800000;
constexpr int kNan = 0x7fc00000;

Exact bits_of(Exact number) { return static_cast<Exact>(encode(number, float32)); }
Formula larger(const Formula& x, const Formula::Side& y) { return x.apply(Primitive::Maximum, y); }
Formula smaller(const Formula& x, const Formula::Side& y) { return x.apply(Primitive::Minimum, y); }
Formula left(const Formula& x, const Formula::Side& n) { return x.apply(Primitive::ShiftLeft, n); }
Formula right(const Formula& x, const Formula::Side& n) {
  return x.apply(Primitive::ShiftRight, n);
}
Formula power_of_two(const Formula& exponent) {
  return left(exponent + kBias, kFraction).bits_as(float32);
}
/// The sign of the f32 with these bits, where the format has its own.
Formula sign_of(const Formula& bits, DType dtype) {
  return right(bits, 32 - bit_width(dtype)) & minifloat(dtype).sign_bit;
}

Exact smallest_normal(DType dtype) {
  return minifloat(dtype).ladder[size_t{1} << fraction_bits(dtype)].magnitude;
}

// Decoding gives the bits of the magnitude, for the codes of finite numbers.

/// The fields are moved into place and the exponent is rebiased. A subnormal code then reads as
/// halfway from its value to the smallest normal. No f32 subnormal, which is slow, ever arises.
Formula decode_fields(const Formula& code, DType dtype) {
  const Exact least = smallest_normal(dtype);
  const Formula bits = left(code, kFraction - fraction_bits(dtype)) + bits_of(least / 2);
  const Formula as_normal = bits.bits_as(float32);
  return smaller(bits, (as_normal + (as_normal - least)).bits_as(int32));
}

Formula decode_tapered(const Formula& code) {
  const Formula exponent_bits = right(code, 5);
  const Formula fraction = smaller(code.like(4) - exponent_bits, 3);
  const Formula leading = left(code.like(1), exponent_bits);
  const Formula field = right(code, fraction);
  const Formula size = (code < 0x10).select(code.like(0), (field & (leading - 1)) + leading);
  const Formula exponent = (field & leading).ne(0).select(-size, size);
  const Formula normal = left(exponent + kBias, kFraction) |
                         (left(code, code.like(kFraction) - fraction) & ((1 << kFraction) - 1));
  const Formula subnormal = code.ne(0).select(left(code + (kBias - 23), kFraction), 0);
  return (code < 0x08).select(subnormal, normal);
}

/// The bits of |x|, held to the largest finite magnitude, or to the rung above if it may overflow.
/// Rounding cannot then go further.
Formula limited_magnitude(const Formula& x, DType dtype, Rounding rounding, bool saturate) {
  const Minifloat& format = minifloat(dtype);
  const Formula magnitude = x.bits_as(int32) & kMagnitudeMask;
  const Formula finite = magnitude.like(bits_of(format.largest().magnitude));
  const Formula beyond = magnitude.like(bits_of(format.overflow().magnitude));
  if (saturate || format.overflow().code == format.largest().code)
    return smaller(magnitude, finite);
  const bool upward = overflows_to_infinity(rounding, false);
  const bool downward = overflows_to_infinity(rounding, true);
  if (upward && downward) return smaller(magnitude, beyond);
  Formula overflows = magnitude.eq(kInfinity);
  if (upward || downward) overflows = overflows | (upward ? x > 0 : x < 0);
  return smaller(magnitude, overflows.select(beyond, finite));
}

/// `steps`, which is not negative, as a whole number, given that it has the sign of `x`.
Formula whole_steps(const Formula& steps, const Formula& x, Rounding rounding) {
  return to_whole_number(steps.apply(Primitive::Copysign, x), rounding).abs();
}

/// Adding a float whose last place is the format's step rounds to nearest even, and leaves the
/// count of steps in the sum's low bits. Those of the addend hold the binade's first code already.
Formula encode_fields(const Formula& magnitude, const Formula& x, DType dtype, Rounding rounding) {
  const int dropped = kFraction - fraction_bits(dtype);
  const auto least = static_cast<int>(bits_of(smallest_normal(dtype)));
  const Formula binade = larger(magnitude & kInfinity, least);
  Formula value = magnitude.bits_as(float32);
  if (rounding != Rounding::NearestEven) {
    const Formula step = right(binade, kFraction) - (kBias + fraction_bits(dtype));
    value = whole_steps(value * power_of_two(-step), x, rounding) * power_of_two(step);
  }
  const Formula addend =
      binade + right(binade, dropped) + ((dropped << kFraction) - (least >> dropped));
  return (value + addend.bits_as(float32)).bits_as(int32);
}

Formula encode_tapered(const Formula& magnitude, const Formula& x, Rounding rounding) {
  const auto exponent_of = [](const Formula& bits) { return right(bits, kFraction) - kBias; };
  const auto exponent_bits_of = [](const Formula& size) {
    return (size < 4).select(size.like(1), (size < 8).select(size.like(2), 3));
  };
  const Formula binade = larger(exponent_of(magnitude), -22);
  const Formula is_subnormal = binade < -15;
  const Formula step = is_subnormal.select(binade, binade + exponent_bits_of(binade.abs()) - 4);
  // A subnormal is one step, whatever the last bit of its code. Counting from 0 makes that even.
  const Formula skipped = is_subnormal.select(binade & 1, 0).to(float32);
  const Formula steps = magnitude.bits_as(float32) * power_of_two(-step) - skipped;
  const Formula bits =
      ((whole_steps(steps, x, rounding) + skipped) * power_of_two(step)).bits_as(int32);

  const Formula exponent = exponent_of(bits);
  const Formula size = exponent.abs();
  const Formula exponent_bits = exponent_bits_of(size);
  const Formula fraction = bits.like(4) - exponent_bits;
  const Formula below_one = (exponent < 0).select(bits.like(1), 0);
  const Formula long_prefix =
      (left(exponent_bits, 5) | left(below_one, 4) | (left(size, fraction) & 0x0f));
  const Formula prefix = (size < 2).select(left(size + 1 + below_one, 3), long_prefix);
  const Formula normal =
      prefix | right(bits & ((1 << kFraction) - 1), bits.like(kFraction) - fraction);
  return (exponent < -15).select(larger(exponent + 23, 0), normal);
}

/// The code is the exponent field, after adding what should carry into it.
Formula encode_power_of_two(const Formula& x, Rounding rounding, bool saturate) {
  constexpr int kOne = 1 << kFraction;
  const bool is_nearest = rounding == Rounding::NearestEven || rounding == Rounding::NearestAway;
  const int carry = is_nearest ? kOne / 2 : (rounding == Rounding::Ceil ? kOne - 1 : 0);
  const Formula magnitude = x.bits_as(int32) & kMagnitudeMask;
  // The binade of code 0 is subnormal in f32, so its fraction lies one place lower.
  const Formula aligned = smaller(magnitude, larger(left(smaller(magnitude, kOne), 1) - kOne, 0));
  const Formula code = right((magnitude < kOne).select(aligned, magnitude) + carry, kFraction);
  return (x >= 0).select(saturate ? smaller(code, 0xfe) : code, 0xff);
}

}  // namespace

Formula to_whole_number(const Formula& x, Rounding rounding) {
  const Formula toward_zero = x.apply(Primitive::Trunc);
  const Formula below = x.apply(Primitive::Floor);
  switch (rounding) {
    case Rounding::NearestEven: return x.apply(Primitive::Rint);
    case Rounding::NearestAway: {
      const Formula away = toward_zero + x.like(1).apply(Primitive::Copysign, x);
      return ((x - toward_zero).abs() >= 0.5).select(away, toward_zero);
    }
    case Rounding::Floor: return below;
    case Rounding::Ceil: return x.apply(Primitive::Ceil);
    case Rounding::Odd: return x.eq(below).select(x, (below * 0.5).apply(Primitive::Floor) * 2 + 1);
    default: return toward_zero;
  }
}

Formula decode_minifloat(const Formula& x) {
  const DType dtype = x.dtype();
  const Minifloat& format = minifloat(dtype);
  const Formula byte = x.bits_as(uint8).to(int32);
  const Formula nan = byte.like(kNan);
  if (dtype == float8_e8m0) {
    const Formula bits = larger(left(byte, kFraction), bits_of(format.ladder[0].magnitude));
    return byte.eq(format.nan).select(nan, bits).bits_as(float32);
  }
  const Formula code = byte & (format.sign_bit - 1);
  Formula bits = dtype == hifloat8 ? decode_tapered(code) : decode_fields(code, dtype);
  if (dtype == hifloat8) bits = byte.eq(format.nan).select(nan, bits);
  if (dtype != hifloat8 && format.nan != 0) bits = (code > format.largest().code).select(nan, bits);
  if (format.has_infinity)
    bits = code.eq(format.overflow().code).select(bits.like(kInfinity), bits);
  return (bits | left(byte & format.sign_bit, 32 - bit_width(dtype))).bits_as(float32);
}

Formula encode_minifloat(const Formula& x, DType dtype, Rounding rounding, bool saturate) {
  if (dtype == float8_e8m0)
    return encode_power_of_two(x, rounding, saturate).to(uint8).bits_as(dtype);
  const Formula magnitude = limited_magnitude(x, dtype, rounding, saturate);
  const Formula code = dtype == hifloat8 ? encode_tapered(magnitude, x, rounding)
                                         : encode_fields(magnitude, x, dtype, rounding);
  Formula with_sign = code | sign_of(x.bits_as(int32), dtype);
  if (dtype == hifloat8) with_sign = code.ne(0).select(with_sign, 0);
  return x.is_nan().select(code.like(minifloat(dtype).nan), with_sign).to(uint8).bits_as(dtype);
}

}  // namespace tegula::passes
