#include "passes/expand_casts.h"

#include <algorithm>

#include "ir/minifloat.h"
#include "passes/minifloat_codes.h"

namespace tegula::passes {

using namespace ir;

namespace {

Formula between_integers(const Formula& x, DType dtype, bool saturate) {
  if (!saturate) return x.to(dtype);
  const Exact low = std::max(lowest_value(dtype), lowest_value(x.dtype()));
  const Exact high = std::min(highest_value(dtype), highest_value(x.dtype()));
  return x.to(compute_dtype(x.dtype())).clamp(low, high).to(dtype);
}

Formula float_to_integer(const Formula& x, DType dtype, Rounding rounding, bool saturate) {
  // The conversion truncates.
  const Formula whole = rounding == Rounding::Trunc ? x : to_whole_number(x, rounding);
  if (itemsize(dtype) >= 4) return whole.to(dtype);
  if (x.dtype() == float32 && rounding == Rounding::NearestEven && saturate)
    return x.to(dtype, rounding, true);
  return between_integers(whole.to(int32), dtype, saturate);
}

/// Turns a result rounded to nearest even into one rounded by `rounding`, by stepping its bits one
/// place toward the true value where needed. `error` is the true value less `nearest`, exactly.
/// An overflow needs no case of its own: infinity is one step from the maximum.
Formula adjust(const Formula& nearest, const Formula& error, Rounding rounding) {
  if (rounding == Rounding::NearestEven) return nearest;
  const DType stored = integer_dtype(itemsize(nearest.dtype()), true);
  const Formula bits = nearest.bits_as(stored).to(compute_dtype(stored));
  const Formula too_low = error > 0;
  const Formula too_high = error < 0;
  const Formula inexact = too_low | too_high;
  const Formula outward = too_low ^ (bits < 0);
  const Formula other = outward.select(bits + 1, bits - 1).to(stored).bits_as(nearest.dtype());
  switch (rounding) {
    case Rounding::Floor: return too_high.select(other, nearest);
    case Rounding::Ceil: return too_low.select(other, nearest);
    case Rounding::Trunc: return (inexact & ~outward).select(other, nearest);
    case Rounding::Odd: return (inexact & (bits & 1).eq(0)).select(other, nearest);
    default: {
      const Formula gap = other.to(error.dtype()) - nearest.to(error.dtype());
      return (inexact & outward & gap.eq(error + error)).select(other, nearest);
    }
  }
}

/// From f32 or f64. Rounding to odd keeps enough to round again, by any mode, to two bits fewer.
Formula between_floats(const Formula& x, DType dtype, Rounding rounding) {
  if (holds_all_of(dtype, x.dtype())) return x.to(dtype);
  if (x.dtype() == float64 && dtype != float32) {
    return between_floats(between_floats(x, float32, Rounding::Odd), dtype, rounding);
  }
  const Formula nearest = x.to(dtype);
  return adjust(nearest, x - nearest.to(x.dtype()), rounding);
}

Formula integer_to_float(const Formula& x, DType dtype, Rounding rounding) {
  if (itemsize(dtype) >= 4 && rounding == Rounding::NearestEven) return x.to(dtype);
  // All that f32 cannot hold is far beyond f16.
  if (itemsize(x.dtype()) == 4 && dtype == float16)
    return between_floats(x.to(float32), dtype, rounding);
  if (itemsize(x.dtype()) == 4 && dtype == bfloat16) {
    // Beyond what f32 holds, the low byte is folded into one sticky bit, which rounds to odd.
    const Formula sticky = (x | ((x & 0xff) + 0xff)) & ~x.like(0xff);
    const Formula size = x.abs().bits_as(uint32);
    return between_floats((size < 0x1p24).select(x, sticky).to(float32), dtype, rounding);
  }
  if (itemsize(x.dtype()) < 8) {
    return between_floats(x.to(holds_all_of(float32, x.dtype()) ? float32 : float64), dtype,
                          rounding);
  }
  // Both parts are exact doubles, so the error of their sum is exact too (Dekker's fast two-sum).
  const Formula low_bits = x & 0x7ff;
  const Formula high = (x - low_bits).to(float64);
  const Formula low = low_bits.to(float64);
  const Formula nearest = high + low;
  const Formula error = low - (nearest - high);
  if (dtype == float64) return adjust(nearest, error, rounding);
  return between_floats(adjust(nearest, error, Rounding::Odd), dtype, rounding);
}

Formula expand(const Formula& x, DType dtype, Rounding rounding, bool saturate);

/// `wide` is the f32 of a float for storage.
Formula from_decoded(const Formula& wide, DType dtype, Rounding rounding, bool saturate) {
  if (dtype != bfloat16 || saturate) return expand(wide, dtype, rounding, saturate);
  // The low half is zero, so there is nothing to round.
  return wide.bits_as(uint32).apply(Primitive::ShiftRight, 16).to(uint16).bits_as(dtype);
}

/// By an instruction that rounds to nearest even and saturates. The code after the largest finite
/// one is what an overflow gives.
Formula to_fp8(const Formula& x, DType dtype, bool saturate) {
  const Formula held = x.to(dtype, Rounding::NearestEven, true);
  if (saturate) return held;
  const Minifloat& format = minifloat(dtype);
  const Exact halfway = (format.largest().magnitude + format.overflow().magnitude) / 2;
  const Formula overflows = format.largest().code % 2 == 0 ? x.abs() > halfway : x.abs() >= halfway;
  const Formula code = held.bits_as(uint8).to(int32);
  return overflows.select(code + 1, code).to(uint8).bits_as(dtype);
}

Formula from_storage(const Formula& x, DType dtype, Rounding rounding, bool saturate) {
  if (is_float(x.dtype())) return from_decoded(decode_minifloat(x), dtype, rounding, saturate);
  const Formula code = x.bits_as(uint8).to(int32) & 0xf;
  const Formula wide = x.dtype() == int4 ? (code ^ 8) - 8 : code;
  if (!holds_all_of(dtype, x.dtype()) || is_storage_only(dtype))
    return expand(wide, dtype, rounding, saturate);
  return expand(is_float(dtype) ? wide.to(float32) : wide, dtype, Rounding::NearestEven, false);
}

Formula to_storage(const Formula& x, DType dtype, Rounding rounding, bool saturate) {
  if (is_float(dtype))
    return encode_minifloat(expand(x, float32, Rounding::Odd, false), dtype, rounding, saturate);
  const Formula byte = expand(x, int8, rounding, saturate).to(int32);
  const Formula held = saturate ? byte.clamp(lowest_value(dtype), highest_value(dtype)) : byte;
  return (held & 0xf).to(uint8).bits_as(dtype);
}

Formula expand(const Formula& x, DType dtype, Rounding rounding, bool saturate) {
  if (is_storage_only(x.dtype())) return from_storage(x, dtype, rounding, saturate);
  if (is_storage_only(dtype)) return to_storage(x, dtype, rounding, saturate);
  const Formula wide = x.to(compute_dtype(x.dtype()));
  if (x.dtype() == bool_) return x.select(x.to(dtype).like(1), 0);
  if (dtype == bool_) return wide.ne(0);
  if (!is_float(dtype)) {
    return is_float(x.dtype()) ? float_to_integer(wide, dtype, rounding, saturate)
                               : between_integers(x, dtype, saturate);
  }
  const Formula rounded = is_float(x.dtype()) ? between_floats(wide, dtype, rounding)
                                              : integer_to_float(x, dtype, rounding);
  if (!saturate) return rounded;
  return rounded.to(compute_dtype(dtype))
      .clamp(lowest_value(dtype), highest_value(dtype))
      .to(dtype);
}

}  // namespace

Value expand_cast(Builder& builder, const Node& cast, const Target& target) {
  const Formula x(builder, cast.operands[0]);
  const auto is_converted = [&](DType dtype) {
    return target.converts_fp8 && (dtype == float8_e4m3fn || dtype == float8_e5m2);
  };
  if (is_converted(cast.dtype) && cast.rounding == Rounding::NearestEven)
    return to_fp8(expand(x, float32, Rounding::Odd, false), cast.dtype, cast.saturate).value();
  if (is_converted(x.dtype()))
    return from_decoded(x.to(float32), cast.dtype, cast.rounding, cast.saturate).value();
  if (target.converts_int32_to_bf16 && x.dtype() == int32 && cast.dtype == bfloat16 &&
      cast.rounding == Rounding::NearestEven)
    return x.to(bfloat16).value();
  return expand(x, cast.dtype, cast.rounding, cast.saturate).value();
}

Program expand_casts(const Program& program, const Target& target) {
  Builder builder(program.empty_copy());
  rewrite_nested(builder, program.body, [&](const Node& /*original*/, Node node) {
    return node.is(Primitive::Cast) ? expand_cast(builder, node, target)
                                    : builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::passes
