#include "codegen/spelling.h"

#include <cmath>

#include "support/fail.h"

namespace tegula::codegen {

using namespace ir;

namespace {

/// Kernels only move the dtypes for storage, and see their codes as bytes.
DType as_seen(DType dtype) { return is_storage_only(dtype) ? uint8 : dtype; }

bool is_narrow_integer(DType dtype) { return is_integer(as_seen(dtype)) && itemsize(dtype) < 4; }

std::string changed(std::string_view function, DType from, DType to, const std::string& value) {
  if (register_type(from) == register_type(to)) return value;
  return text(function, "<", register_type(to), ">(", value, ")");
}

std::string wrapped(DType dtype, const std::string& value) {
  return is_narrow_integer(dtype) ? text("wrap<", storage_type(dtype), ">(", value, ")") : value;
}

/// Only the casts that expand_casts leaves.
std::string spell_cast(DType from, DType to, const std::string& value) {
  if (is_storage_only(to)) return text("to_", to, "(", value, ")");
  if (is_storage_only(from)) return text("from_", from, "(", value, ")");
  if (is_float(from) && is_narrow_integer(to)) {
    return text("round_clamp(", value, ", ", static_cast<int>(lowest_value(to)), ", ",
                static_cast<int>(highest_value(to)), ")");
  }
  const std::string converted = changed("convert", from, to, value);
  return holds_all_of(to, from) ? converted : wrapped(to, converted);
}

std::string spell_bitcast(DType from, DType to, const std::string& value) {
  if (itemsize(from) >= 4 || as_seen(from) == as_seen(to))
    return changed("bitcast", from, to, value);
  return wrapped(to, changed("bitcast", int32, to, changed("bitcast", from, int32, value)));
}

}  // namespace

std::string storage_type(DType dtype) {
  switch (dtype) {
    case bool_: return "Bool";
    case float16: return "Half";
    case bfloat16: return "BFloat";
    case float32: return "float";
    case float64: return "double";
    default: return text(as_seen(dtype), "_t");
  }
}

std::string register_type(DType dtype) {
  if (dtype == bool_) return "Mask";
  if (dtype == bfloat16) return "BF16";
  if (is_narrow_integer(dtype)) return "I32";
  return text(is_float(dtype) ? "F" : (is_unsigned(dtype) ? "U" : "I"), bit_width(dtype));
}

std::string spell_constant(Bits bits, DType dtype) {
  dtype = as_seen(dtype);
  if (is_float(dtype) && itemsize(dtype) >= 4) {
    const auto number = static_cast<double>(decode(bits, dtype));
    if (!std::isfinite(number)) {
      const DType whole = integer_dtype(itemsize(dtype), false);
      return changed("bitcast", whole, dtype, spell_constant(bits, whole));
    }
    const std::string digits = text(number);
    return text("splat(", digits, digits.find_first_of(".e") == std::string::npos ? ".0" : "",
                dtype == float32 ? "f)" : ")");
  }
  if (!is_integer(dtype)) return text("splat(", storage_type(dtype), "{", bits, "})");
  const bool fits_int = std::fabs(decode(bits, dtype)) < 0x1p31L;
  return text("splat(", storage_type(dtype), "(",
              fits_int ? format_element(bits, dtype) : text(bits, "u"), "))");
}

std::string spell_elementwise(const Node& node, const std::vector<std::string>& operands) {
  const DType from = node.operands[0]->dtype;
  if (node.is(Primitive::Cast)) return spell_cast(from, node.dtype, operands[0]);
  if (node.is(Primitive::Bitcast)) return spell_bitcast(from, node.dtype, operands[0]);
  return text(info(node.primitive).name, "(", join(operands), ")");
}

bool can_spell(RealOp op) {
  using enum RealOp;
  return op != ToInteger && op != FloorDivide && op != Remainder && op != Power && op != Floor;
}

std::string spell_real(RealOp op, const std::string& a, const std::string& b) {
  const auto infix = [&](std::string_view result, std::string_view sign) {
    return text(result, "(real_of(", a, ") ", sign, " real_of(", b, "))");
  };
  switch (op) {
    case RealOp::Opaque: return text("(", a, ")");
    case RealOp::FromInteger: return text("bits_of_real(double(", a, "))");
    case RealOp::Abs: return text("((", a, ") & ", INT64_MAX, ")");
    case RealOp::Add: return infix("bits_of_real", "+");
    case RealOp::Subtract: return infix("bits_of_real", "-");
    case RealOp::Multiply: return infix("bits_of_real", "*");
    case RealOp::Divide: return infix("bits_of_real", "/");
    case RealOp::Less: return infix("int64_t", "<");
    case RealOp::LessEqual: return infix("int64_t", "<=");
    case RealOp::Equal: return infix("int64_t", "==");
    default: bug("a kernel was left float arithmetic that only the host has");
  }
}

}  // namespace tegula::codegen
