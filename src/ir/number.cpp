#include "ir/number.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/minifloat.h"
#include "support/fail.h"

namespace tegula {
namespace {

static_assert(std::numeric_limits<ir::Exact>::digits >= 64);
static_assert(std::endian::native == std::endian::little);

enum class Family { Bool, Signed, Unsigned, Float };

struct Format {
  const char* name;
  Family family;
  int bits;
  int fraction_bits = 0;

  int exponent_bits() const { return bits - 1 - fraction_bits; }
  int bias() const { return (1 << (exponent_bits() - 1)) - 1; }
  ir::Bits sign_bit() const { return ir::Bits{1} << (bits - 1); }
  ir::Bits all_bits() const { return sign_bit() | (sign_bit() - 1); }
  ir::Bits infinity() const { return ((ir::Bits{1} << exponent_bits()) - 1) << fraction_bits; }
};

constexpr std::array<Format, kDTypeCount> kFormats = {{
    {"bool", Family::Bool, 8},
    {"int8", Family::Signed, 8},
    {"int16", Family::Signed, 16},
    {"int32", Family::Signed, 32},
    {"int64", Family::Signed, 64},
    {"uint8", Family::Unsigned, 8},
    {"uint16", Family::Unsigned, 16},
    {"uint32", Family::Unsigned, 32},
    {"uint64", Family::Unsigned, 64},
    {"float16", Family::Float, 16, 10},
    {"bfloat16", Family::Float, 16, 7},
    {"float32", Family::Float, 32, 23},
    {"float64", Family::Float, 64, 52},
    {"int4", Family::Signed, 4},
    {"uint4", Family::Unsigned, 4},
    // The rest of these is in minifloat.cpp.
    {"float8_e4m3fn", Family::Float, 8, 3},
    {"float8_e5m2", Family::Float, 8, 2},
    {"float8_e8m0", Family::Float, 8, 0},
    {"float4_e2m1", Family::Float, 4, 1},
    {"hifloat8", Family::Float, 8, 3},
}};

const Format& format_of(DType dtype) { return kFormats.at(static_cast<size_t>(dtype)); }

}  // namespace

int itemsize(DType dtype) { return (format_of(dtype).bits + 7) / 8; }
bool is_float(DType dtype) { return format_of(dtype).family == Family::Float; }
bool is_integer(DType dtype) { return dtype != bool_ && !is_float(dtype); }
bool is_unsigned(DType dtype) { return format_of(dtype).family == Family::Unsigned; }
std::string to_string(DType dtype) { return format_of(dtype).name; }

std::string to_string(Rounding rounding) {
  constexpr std::array<const char*, kRoundingCount> kNames = {
      "nearest_even", "nearest_away", "floor", "ceil", "trunc", "odd"};
  return kNames.at(static_cast<size_t>(rounding));
}

namespace ir {
namespace {

Exact round_to_integer(Exact value, Rounding rounding) {
  switch (rounding) {
    case Rounding::NearestEven: return std::rint(value);
    case Rounding::NearestAway: return std::round(value);
    case Rounding::Floor: return std::floor(value);
    case Rounding::Ceil: return std::ceil(value);
    case Rounding::Trunc: return std::trunc(value);
    case Rounding::Odd: {
      const Exact below = std::floor(value);
      return std::fmod(below, 2) != 0 ? below : std::ceil(value);
    }
  }
  bug("unknown rounding");
}

Bits encode_float(Exact value, const Format& format, Rounding rounding, bool saturate) {
  const Bits sign = std::signbit(value) ? format.sign_bit() : 0;
  const Bits infinity = format.infinity();
  if (std::isnan(value)) return infinity | Bits{1} << (format.fraction_bits - 1);
  if (std::isinf(value)) return sign | (saturate ? infinity - 1 : infinity);
  if (value == 0) return sign;

  const int least_exponent = 1 - format.bias();
  const int exponent = std::max(std::ilogb(value), least_exponent);
  if (exponent <= format.bias()) {
    const Exact steps =
        round_to_integer(std::ldexp(value, format.fraction_bits - exponent), rounding);
    // `steps` includes the implied one, which carries into the exponent field.
    const Bits magnitude = (static_cast<Bits>(exponent - least_exponent) << format.fraction_bits) +
                           static_cast<Bits>(std::fabs(steps));
    if (magnitude < infinity) return sign | magnitude;
  }
  const bool infinite = !saturate && overflows_to_infinity(rounding, sign != 0);
  return sign | (infinite ? infinity : infinity - 1);
}

Exact decode_half(Bits bits, const Format& format) {
  const Bits magnitude = bits & ~format.sign_bit();
  const int field = static_cast<int>(magnitude >> format.fraction_bits);
  const Bits implied_one = Bits{1} << format.fraction_bits;
  const Bits steps = (magnitude & (implied_one - 1)) | (field > 0 ? implied_one : 0);
  double value = std::ldexp(static_cast<double>(steps),
                            std::max(field, 1) - format.bias() - format.fraction_bits);
  if (magnitude >= format.infinity()) value = magnitude == format.infinity() ? INFINITY : NAN;
  return (bits & format.sign_bit()) != 0 ? -value : value;
}

Bits low_bits(Exact integer, DType dtype) {
  const Bits bits =
      integer < 0 ? static_cast<Bits>(static_cast<int64_t>(integer)) : static_cast<Bits>(integer);
  return bits & format_of(dtype).all_bits();
}

/// For a dtype of few codes.
bool every_code_survives(DType from, DType to) {
  for (Bits code = 0; code <= (from == bool_ ? 1 : format_of(from).all_bits()); ++code) {
    const Exact value = decode(code, from);
    const Exact kept = decode(encode(value, to), to);
    const bool same = kept == value && std::signbit(kept) == std::signbit(value);
    if (std::isnan(value) ? !std::isnan(kept) : !same) return false;
  }
  return true;
}

}  // namespace

int bit_width(DType dtype) { return format_of(dtype).bits; }
int fraction_bits(DType dtype) { return format_of(dtype).fraction_bits; }

Exact highest_value(DType dtype) {
  if (is_minifloat(dtype)) return minifloat(dtype).largest().magnitude;
  const Format& format = format_of(dtype);
  switch (format.family) {
    case Family::Bool: return 1;
    case Family::Signed: return static_cast<Exact>(format.sign_bit() - 1);
    case Family::Unsigned: return static_cast<Exact>(format.all_bits());
    case Family::Float: return decode(format.infinity() - 1, dtype);
  }
  bug("unknown dtype");
}

Exact lowest_value(DType dtype) {
  if (dtype == float8_e8m0) return minifloat(dtype).ladder[0].magnitude;
  if (is_float(dtype)) return -highest_value(dtype);
  return format_of(dtype).family == Family::Signed ? -highest_value(dtype) - 1 : 0;
}

bool holds_all_of(DType to, DType from) {
  if (to == from) return true;
  if (is_minifloat(to) || is_minifloat(from))
    return itemsize(from) == 1 && every_code_survives(from, to);
  if (is_float(from) && !is_float(to)) return false;
  if (lowest_value(to) > lowest_value(from) || highest_value(to) < highest_value(from)) {
    return false;
  }
  if (!is_float(to)) return true;
  if (is_float(from)) return fraction_bits(to) >= fraction_bits(from);
  return highest_value(from) <= std::ldexp(Exact{1}, fraction_bits(to) + 1);
}

DType integer_dtype(int bytes, bool is_signed) {
  const int step = std::countr_zero(static_cast<unsigned>(bytes));
  return static_cast<DType>(static_cast<int>(is_signed ? int8 : uint8) + step);
}

Rounding default_rounding(DType dtype) {
  if (dtype == hifloat8) return Rounding::NearestAway;
  return is_float(dtype) ? Rounding::NearestEven : Rounding::Trunc;
}

bool overflows_to_infinity(Rounding rounding, bool negative) {
  if (rounding == Rounding::Floor) return negative;
  if (rounding == Rounding::Ceil) return !negative;
  return rounding == Rounding::NearestEven || rounding == Rounding::NearestAway;
}

Exact decode(Bits bits, DType dtype) {
  if (is_minifloat(dtype)) return minifloat(dtype).decode(bits);
  const Format& format = format_of(dtype);
  if (dtype == float64) return std::bit_cast<double>(bits);
  if (dtype == float32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (format.family == Family::Float) return decode_half(bits, format);
  if (format.family == Family::Signed && (bits & format.sign_bit()) != 0) {
    return static_cast<Exact>(static_cast<int64_t>(bits | ~format.all_bits()));
  }
  return static_cast<Exact>(bits);
}

Bits encode(Exact value, DType dtype, Rounding rounding, bool saturate) {
  if (dtype == bool_) return value != 0 ? 1 : 0;
  if (is_minifloat(dtype)) return minifloat(dtype).encode(value, rounding, saturate);
  if (is_float(dtype)) return encode_float(value, format_of(dtype), rounding, saturate);
  if (std::isnan(value)) return 0;
  const Exact clamped = std::clamp(value, lowest_value(dtype), highest_value(dtype));
  return low_bits(round_to_integer(clamped, rounding), dtype);
}

Bits cast_bits(Bits bits, DType from, DType to, Rounding rounding, bool saturate) {
  const Exact value = decode(bits, from);
  if (is_integer(to) && !saturate) {
    if (!is_float(from)) return low_bits(value, to);
    if (itemsize(to) < 4) return encode(value, int32, rounding) & format_of(to).all_bits();
  }
  return encode(value, to, rounding, saturate);
}

bool is_nan(Bits bits, DType dtype) {
  if (is_minifloat(dtype)) return std::isnan(decode(bits, dtype));
  const Format& format = format_of(dtype);
  return is_float(dtype) && (bits & ~format.sign_bit()) > format.infinity();
}

uint64_t ulp_distance(Bits a, Bits b, DType dtype) {
  const Bits sign = format_of(dtype).sign_bit();
  if (((a ^ b) & sign) != 0) return (a & ~sign) + (b & ~sign);
  return std::max(a, b) - std::min(a, b);
}

Bits read_element(const void* address, DType dtype) {
  Bits bits = 0;
  std::memcpy(&bits, address, itemsize(dtype));
  return dtype == bool_ ? static_cast<Bits>(bits != 0) : bits & format_of(dtype).all_bits();
}

void write_element(void* address, DType dtype, Bits bits) {
  std::memcpy(address, &bits, itemsize(dtype));
}

std::string format_element(Bits bits, DType dtype) {
  const Exact value = decode(bits, dtype);
  if (is_float(dtype)) return text(static_cast<double>(value));
  return value < 0 ? text(static_cast<int64_t>(value)) : text(bits);
}

}  // namespace ir
}  // namespace tegula
