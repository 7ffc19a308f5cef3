// The elementwise primitives. Each is one row of the table in primitive.cpp.
//
// Arithmetic exists only on the compute dtypes: f32, f64 and the 32- and 64-bit integers. An op on
// a narrower dtype widens, computes and narrows with explicit casts, so every rounding is a node
// that no pass may add, drop or move. Every primitive is total: none faults on any input, so it
// is safe on padding. Integers wrap.
#pragma once

#include <array>
#include <string_view>

#include "ir/number.h"

namespace tegula::ir {

enum class Primitive : uint8_t {
  // Any dtype; their meaning depends on the node, not only on the operands.
  Cast,
  Bitcast,
  Select,
  // Exact.
  Add,
  Sub,
  Mul,
  Neg,
  Abs,
  Maximum,
  Minimum,
  Eq,
  Ne,
  Lt,
  Le,
  BitAnd,
  BitOr,
  BitXor,
  BitNot,
  ShiftLeft,
  ShiftRight,
  Quotient,
  IntegerPower,
  Gcd,
  Divide,
  Sqrt,
  Fma,
  Floor,
  Ceil,
  Trunc,
  Rint,
  Copysign,
  Fmod,
  // Within kInexactUlps of the correctly rounded result.
  Exp,
  Exp2,
  Expm1,
  Log,
  Log2,
  Log10,
  Log1p,
  Erf,
  Erfc,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Tanh,
  Asinh,
  Acosh,
  Atanh,
  Power,
  Atan2,
  Hypot,
  // Of f32, within kFastUlps.
  FastExp2,
  FastDivide,
  FastSqrt,
  FastRsqrt,
};

inline constexpr uint64_t kInexactUlps = 4, kFastUlps = 56;

struct PrimitiveInfo {
  using Meaning = Bits (*)(Bits, Bits, Bits);

  Primitive primitive;
  /// In the printed IR, and the function that each back end's prelude provides.
  std::string_view name;
  int arity;
  /// The rough cost in vector instructions, for choosing between recomputing and storing.
  int cost;
  bool gives_bool = false;
  /// Every target gives the bits of `meaning`, except in a NaN's sign and payload.
  bool exact = true;
  /// Otherwise, how far they may be from it.
  uint64_t ulps = 0;
  /// The reference, by operand dtype; null where that dtype is not allowed.
  std::array<Meaning, kDTypeCount> meaning = {};
};

const PrimitiveInfo& info(Primitive primitive);

/// The dtype in which arithmetic on `dtype` is done.
DType compute_dtype(DType dtype);

/// The value that a reduction by Add, Mul, Maximum or Minimum starts from.
Bits identity_of(Primitive primitive, DType dtype);

}  // namespace tegula::ir
