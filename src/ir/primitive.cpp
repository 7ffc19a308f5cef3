#include "ir/primitive.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <type_traits>

#include "support/fail.h"

namespace tegula::ir {
namespace {

constexpr unsigned kBool = 1;
constexpr unsigned kIntegers = 2;
constexpr unsigned kFloats = 4;
constexpr unsigned kNumbers = kIntegers | kFloats;

template <typename T>
T from_bits(Bits bits) {
  T value;
  std::memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
Bits to_bits(T value) {
  Bits bits = 0;
  std::memcpy(&bits, &value, sizeof(T));
  return bits;
}

template <typename Function, typename T>
constexpr int kArity = std::is_invocable_v<Function, T>      ? 1
                       : std::is_invocable_v<Function, T, T> ? 2
                                                             : 3;

template <typename Function, typename T>
auto call(T a, T b, T c) {
  if constexpr (kArity<Function, T> == 1) {
    return Function()(a);
  } else if constexpr (kArity<Function, T> == 2) {
    return Function()(a, b);
  } else {
    return Function()(a, b, c);
  }
}

template <typename Function, typename T>
Bits apply(Bits a, Bits b, Bits c) {
  const auto result = call<Function>(from_bits<T>(a), from_bits<T>(b), from_bits<T>(c));
  if constexpr (std::is_same_v<decltype(result), const bool>) {
    return result ? 1 : 0;
  } else if constexpr (std::is_same_v<T, bool>) {
    return result & 1;
  } else {
    return to_bits(static_cast<T>(result));
  }
}

/// A row whose meaning is `Function`, run in the operands' own type.
template <unsigned Types, typename Function>
PrimitiveInfo exact(Primitive primitive, std::string_view name, int cost, Function /*meaning*/) {
  using Sample = std::conditional_t<(Types & kFloats) != 0, float, int32_t>;
  PrimitiveInfo row{primitive, name, kArity<Function, Sample>, cost};
  row.gives_bool = std::is_same_v<decltype(call<Function, Sample>(0, 0, 0)), bool>;
  const auto slot = [&](DType dtype) -> auto& { return row.meaning[static_cast<size_t>(dtype)]; };
  if constexpr ((Types & kBool) != 0) slot(bool_) = apply<Function, bool>;
  if constexpr ((Types & kIntegers) != 0) {
    slot(int32) = apply<Function, int32_t>;
    slot(int64) = apply<Function, int64_t>;
    slot(uint32) = apply<Function, uint32_t>;
    slot(uint64) = apply<Function, uint64_t>;
  }
  if constexpr ((Types & kFloats) != 0) {
    slot(float32) = apply<Function, float>;
    slot(float64) = apply<Function, double>;
  }
  return row;
}

/// A row whose meaning is `Function`, run in extended precision and then rounded.
template <typename Function>
PrimitiveInfo inexact(Primitive primitive, std::string_view name, int cost, Function meaning) {
  PrimitiveInfo row = exact<kFloats>(primitive, name, cost, meaning);
  row.exact = false;
  row.ulps = kInexactUlps;
  return row;
}

template <typename Function>
PrimitiveInfo fast(Primitive primitive, std::string_view name, int cost, Function meaning) {
  PrimitiveInfo row = inexact(primitive, name, cost, meaning);
  row.ulps = kFastUlps;
  row.meaning[static_cast<size_t>(float64)] = nullptr;
  return row;
}

template <typename T>
auto magnitude(T value) {
  const auto bits = static_cast<std::make_unsigned_t<T>>(value);
  return value > 0 ? bits : 0 - bits;
}

template <typename T>
T absolute(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fabs(value);
  } else {
    return static_cast<T>(magnitude(value));
  }
}

template <typename T>
T shift_count(T count) {
  return count & static_cast<T>(8 * sizeof(T) - 1);
}

template <typename T>
bool is_minus_one(T value) {
  return std::is_signed_v<T> && value == static_cast<T>(-1);
}

/// Truncates. A zero divisor gives 0; ops put a Check beside it.
template <typename T>
T quotient(T a, T b) {
  if (b == 0) return 0;
  return is_minus_one(b) ? 0 - a : a / b;
}

template <typename T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  T result = 1;
  for (auto left = magnitude(exponent); left != 0; left >>= 1, base *= base) {
    if ((left & 1) != 0) result *= base;
  }
  return result;
}

/// glibc's x86 `powl` is wrong for an exponent of -2^63. With an exponent that large, any double
/// base gives 0, 1, infinity or NaN, and `pow` on doubles gives those exactly.
Exact real_power(Exact base, Exact exponent) {
  if (std::fabs(exponent) < 0x1p63L) return std::pow(base, exponent);
  return std::pow(static_cast<double>(base), static_cast<double>(exponent));
}

auto make_table() {
  using enum Primitive;
  constexpr int kInline = 14;   // a polynomial in the prelude
  constexpr int kLibrary = 24;  // a call into a vector math library
  constexpr int kPerLane = 60;  // a scalar loop
  return std::to_array<PrimitiveInfo>({
      {Cast, "cast", 1, 1},
      {Bitcast, "bitcast", 1, 0},
      {Select, "select", 3, 1},
      exact<kNumbers>(Add, "add", 1, [](auto a, auto b) { return a + b; }),
      exact<kNumbers>(Sub, "sub", 1, [](auto a, auto b) { return a - b; }),
      exact<kNumbers>(Mul, "mul", 1, [](auto a, auto b) { return a * b; }),
      exact<kNumbers>(Neg, "neg", 1, [](auto a) { return -a; }),
      exact<kNumbers>(Abs, "abs", 1, [](auto a) { return absolute(a); }),
      // NaN propagates, and a tie of zeros gives b.
      exact<kNumbers>(Maximum, "maximum", 1,
                      [](auto a, auto b) { return a > b || std::isnan(a) ? a : b; }),
      exact<kNumbers>(Minimum, "minimum", 1,
                      [](auto a, auto b) { return a < b || std::isnan(a) ? a : b; }),
      exact<kNumbers>(Eq, "eq", 1, [](auto a, auto b) { return a == b; }),
      exact<kNumbers>(Ne, "ne", 1, [](auto a, auto b) { return a != b; }),
      exact<kNumbers>(Lt, "lt", 1, [](auto a, auto b) { return a < b; }),
      exact<kNumbers>(Le, "le", 1, [](auto a, auto b) { return a <= b; }),
      exact<kBool | kIntegers>(BitAnd, "bit_and", 1, [](auto a, auto b) { return a & b; }),
      exact<kBool | kIntegers>(BitOr, "bit_or", 1, [](auto a, auto b) { return a | b; }),
      exact<kBool | kIntegers>(BitXor, "bit_xor", 1, [](auto a, auto b) { return a ^ b; }),
      exact<kBool | kIntegers>(BitNot, "bit_not", 1, [](auto a) { return ~+a; }),
      exact<kIntegers>(ShiftLeft, "shift_left", 1,
                       [](auto a, auto b) { return a << shift_count(b); }),
      exact<kIntegers>(ShiftRight, "shift_right", 1,
                       [](auto a, auto b) { return a >> shift_count(b); }),
      exact<kIntegers>(Quotient, "quotient", kLibrary,
                       [](auto a, auto b) { return quotient(a, b); }),
      exact<kIntegers>(IntegerPower, "power", kPerLane,
                       [](auto a, auto b) { return integer_power(a, b); }),
      exact<kIntegers>(Gcd, "gcd", kPerLane,
                       [](auto a, auto b) { return std::gcd(magnitude(a), magnitude(b)); }),
      exact<kFloats>(Divide, "divide", 6, [](auto a, auto b) { return a / b; }),
      exact<kFloats>(Sqrt, "sqrt", 6, [](auto a) { return std::sqrt(a); }),
      exact<kFloats>(Fma, "fma", 1, [](auto a, auto b, auto c) { return std::fma(a, b, c); }),
      exact<kFloats>(Floor, "floor", 1, [](auto a) { return std::floor(a); }),
      exact<kFloats>(Ceil, "ceil", 1, [](auto a) { return std::ceil(a); }),
      exact<kFloats>(Trunc, "trunc", 1, [](auto a) { return std::trunc(a); }),
      exact<kFloats>(Rint, "rint", 1, [](auto a) { return std::rint(a); }),
      exact<kFloats>(Copysign, "copysign", 1, [](auto a, auto b) { return std::copysign(a, b); }),
      exact<kFloats>(Fmod, "fmod", kPerLane, [](auto a, auto b) { return std::fmod(a, b); }),
      inexact(Exp, "exp", kInline, [](Exact a) { return std::exp(a); }),
      inexact(Exp2, "exp2", kLibrary, [](Exact a) { return std::exp2(a); }),
      inexact(Expm1, "expm1", kLibrary, [](Exact a) { return std::expm1(a); }),
      inexact(Log, "log", kInline, [](Exact a) { return std::log(a); }),
      inexact(Log2, "log2", kLibrary, [](Exact a) { return std::log2(a); }),
      inexact(Log10, "log10", kLibrary, [](Exact a) { return std::log10(a); }),
      inexact(Log1p, "log1p", kLibrary, [](Exact a) { return std::log1p(a); }),
      inexact(Erf, "erf", kInline, [](Exact a) { return std::erf(a); }),
      inexact(Erfc, "erfc", kLibrary, [](Exact a) { return std::erfc(a); }),
      inexact(Sin, "sin", kLibrary, [](Exact a) { return std::sin(a); }),
      inexact(Cos, "cos", kLibrary, [](Exact a) { return std::cos(a); }),
      inexact(Tan, "tan", kLibrary, [](Exact a) { return std::tan(a); }),
      inexact(Asin, "asin", kLibrary, [](Exact a) { return std::asin(a); }),
      inexact(Acos, "acos", kLibrary, [](Exact a) { return std::acos(a); }),
      inexact(Atan, "atan", kLibrary, [](Exact a) { return std::atan(a); }),
      inexact(Sinh, "sinh", kLibrary, [](Exact a) { return std::sinh(a); }),
      inexact(Cosh, "cosh", kLibrary, [](Exact a) { return std::cosh(a); }),
      inexact(Tanh, "tanh", kInline, [](Exact a) { return std::tanh(a); }),
      inexact(Asinh, "asinh", kLibrary, [](Exact a) { return std::asinh(a); }),
      inexact(Acosh, "acosh", kLibrary, [](Exact a) { return std::acosh(a); }),
      inexact(Atanh, "atanh", kLibrary, [](Exact a) { return std::atanh(a); }),
      inexact(Power, "power", kLibrary, [](Exact a, Exact b) { return real_power(a, b); }),
      inexact(Atan2, "atan2", kLibrary, [](Exact a, Exact b) { return std::atan2(a, b); }),
      inexact(Hypot, "hypot", kLibrary, [](Exact a, Exact b) { return std::hypot(a, b); }),
      fast(FastExp2, "fast_exp2", 8, [](Exact a) { return std::exp2(a); }),
      fast(FastDivide, "fast_divide", 6, [](Exact a, Exact b) { return a / b; }),
      fast(FastSqrt, "fast_sqrt", 6, [](Exact a) { return std::sqrt(a); }),
      fast(FastRsqrt, "fast_rsqrt", 7, [](Exact a) { return 1 / std::sqrt(a); }),
  });
}

}  // namespace

const PrimitiveInfo& info(Primitive primitive) {
  static const auto table = make_table();
  const PrimitiveInfo& row = table.at(static_cast<size_t>(primitive));
  ensure(row.primitive == primitive, "the primitive table is out of order");
  return row;
}

DType compute_dtype(DType dtype) {
  if (itemsize(dtype) >= 4) return dtype;
  return is_float(dtype) ? float32 : int32;
}

Bits identity_of(Primitive primitive, DType dtype) {
  switch (primitive) {
    case Primitive::Add: return encode(0, dtype);
    case Primitive::Mul: return encode(1, dtype);
    case Primitive::Maximum: return encode(-HUGE_VALL, dtype);
    case Primitive::Minimum: return encode(HUGE_VALL, dtype);
    default: bug("this primitive does not reduce");
  }
}

}  // namespace tegula::ir
