// Arithmetic on run-time scalars.
#include <bit>

#include "ops/common.h"
#include "runtime/devices.h"

namespace tegula {

using namespace ops;
using ir::RealOp;
using ir::ScalarKind;

namespace {

Scalar integer(const Expr& value) { return make_scalar(ScalarKind::Integer, value); }
Scalar truth(const Expr& value) { return make_scalar(ScalarKind::Bool, value); }
Scalar real(const Expr& value) { return make_scalar(ScalarKind::Real, value); }

bool either_is_float(const Scalar& a, const Scalar& b) { return a.is_float() || b.is_float(); }

Expr real_of(const Scalar& a) {
  return a.is_float() ? expr_of(a) : ir::real(RealOp::FromInteger, expr_of(a));
}

Expr real_op(RealOp op, const Scalar& a, const Scalar& b) {
  Expr result = ir::real(op, real_of(a), real_of(b));
  const bool needs_library =
      op == RealOp::FloorDivide || op == RealOp::Remainder || op == RealOp::Power;
  if (needs_library && ir::varies_in_kernel(result)) {
    reject(ErrorKind::Trace,
           "inside tg.parallel, //, % and ** cannot give a float from a loop variable or tensor "
           "data. Make it a tensor first, with tg.cast(i, tg.float64)");
  }
  return result;
}

Scalar arithmetic(RealOp op, const Scalar& a, const Scalar& b) {
  return either_is_float(a, b) ? real(real_op(op, a, b))
                               : integer(exact(op, expr_of(a), expr_of(b)));
}

/// Rounded down, for a `y` that is not 0. Only the lowest integer by -1 wraps.
Expr quotient_of(const Expr& x, const Expr& y) {
  // The lowest integer has no negation, so x keeps its sign, and such a y is a case of its own.
  constexpr int64_t kLowest = INT64_MIN;
  const Expr size = ir::max(y, -y);
  const Expr down = ir::floor_div(x, size);
  const Expr up = down + 1 - ir::equals(x, down * size);
  const Expr by_lowest = ir::equals(x, kLowest) + ir::equals(x, 0) - ir::at_least(x, 0);
  return ir::choose(ir::at_least(y, 0), down, ir::choose(ir::equals(y, kLowest), by_lowest, -up));
}

int64_t specialize(const Expr& e) {
  return e.is_constant() ? e.constant_term() : trace().specialize(e);
}

void require_nonzero(const Scalar& divisor) {
  const Expr nonzero = expr_of(divisor != 0);
  const std::string message = "division by zero";
  if (nonzero == 0) reject(ErrorKind::ZeroDivision, message);
  if (nonzero != 1) trace().expect(nonzero, ErrorKind::ZeroDivision, message);
}

/// `on_bools` serves two bools without a guard.
Scalar bitwise(const Scalar& a, const Scalar& b, Expr (*on_bools)(const Expr&, const Expr&),
               const std::function<int64_t(int64_t, int64_t)>& on_integers) {
  const Expr left = integer_of(a, "an operand");
  const Expr right = integer_of(b, "an operand");
  if (a.is_bool() && b.is_bool()) return truth(on_bools(left, right));
  return on_integers(specialize(left), specialize(right));
}

Scalar shift_factor(const Scalar& a, const Scalar& count) {
  constexpr int64_t kLongestShift = 62;
  integer_of(a, "an operand");
  const int64_t bits = specialize(integer_of(count, "an operand"));
  if (bits < 0 || bits > kLongestShift)
    reject(ErrorKind::Value, "a shift must be from 0 to ", kLongestShift, ", got ", bits);
  return int64_t{1} << bits;
}

/// A 0-d int64 value that owes nothing to memory, such as `tg.minimum(i + 64, n)`.
std::optional<Expr> as_expr(Value value, int depth = 4) {
  if (value->op == ir::Op::Constant) return static_cast<int64_t>(value->bits);
  if (value->op == ir::Op::Index) return value->map.index[0];
  if (depth == 0 || (!value->is(Primitive::Minimum) && !value->is(Primitive::Maximum)))
    return std::nullopt;
  const std::optional<Expr> a = as_expr(value->operands[0], depth - 1);
  const std::optional<Expr> b = as_expr(value->operands[1], depth - 1);
  if (!a || !b) return std::nullopt;
  return value->is(Primitive::Minimum) ? ir::min(*a, *b) : ir::max(*a, *b);
}

}  // namespace

Scalar::Scalar(const Tensor& tensor) {
  if (!Trace::is_active() && tensor.is_traced())
    Trace::require_current(tensor.state().trace.get(), "tensor");
  if (tensor.ndim() != 0 || !is_integer(tensor.dtype()) || is_storage_only(tensor.dtype())) {
    reject(ErrorKind::Type, "only a 0-d integer tensor can serve as an integer, got ",
           describe(tensor.state()));
  }
  if (!Trace::is_active()) {
    const Array& array = *tensor.state().array;
    uint64_t element = 0;
    copy_bytes(current_stream(array.device), &element, array.data, itemsize(array.dtype));
    const ir::Bits bits = ir::read_element(&element, array.dtype);
    *this = static_cast<int64_t>(ir::cast_bits(bits, tensor.dtype(), int64, Rounding::Trunc, true));
    return;
  }
  const Value value = builder().cast(read(traced(tensor)), int64, Rounding::Trunc, true);
  const std::optional<Expr> known = as_expr(value);
  *this = integer(known ? *known : trace().bind(value));
}

Scalar& Scalar::operator=(const Scalar& other) {
  if (this == &other) return *this;
  state_ = other.state_;
  assigned_in_ = is_open(other.assigned_in()) ? Trace::current_body() : other.assigned_in_;
  return *this;
}

Scalar Scalar::of_bool(bool value) { return truth(value ? 1 : 0); }

Scalar Scalar::of_real(long double value) {
  const DefaultFloatEnvironment environment;
  return real(ir::real_constant(static_cast<double>(value)));
}

Scalar Scalar::of_integer(int64_t bits, bool is_unsigned) {
  return Scalar(std::make_shared<const ScalarState>(
      ScalarState{ScalarKind::Integer, bits, nullptr, is_unsigned && bits < 0}));
}

bool Scalar::is_bool() const { return state_->kind == ScalarKind::Bool; }
bool Scalar::is_float() const { return state_->kind == ScalarKind::Real; }
bool Scalar::is_constant() const { return state_->value.is_constant(); }

Scalar::operator bool() const { return specialize(expr_of(is_bool() ? *this : *this != 0)) != 0; }

int64_t Scalar::as_int() const {
  return specialize(is_float() ? ir::real(RealOp::ToInteger, expr_of(*this)) : expr_of(*this));
}

double Scalar::as_double() const {
  const int64_t bits = specialize(expr_of(*this));
  return std::bit_cast<double>(is_float() ? bits : real_of(bits).constant_term());
}

Scalar operator+(const Scalar& a, const Scalar& b) { return arithmetic(RealOp::Add, a, b); }

Scalar operator-(const Scalar& a, const Scalar& b) { return arithmetic(RealOp::Subtract, a, b); }

Scalar operator*(const Scalar& a, const Scalar& b) { return arithmetic(RealOp::Multiply, a, b); }

Scalar operator-(const Scalar& a) { return a * -1; }

Scalar operator/(const Scalar& a, const Scalar& b) {
  require_nonzero(b);
  return real(real_op(RealOp::Divide, a, b));
}

Scalar floor_divide(const Scalar& a, const Scalar& b) {
  require_nonzero(b);
  if (either_is_float(a, b)) return real(real_op(RealOp::FloorDivide, a, b));
  const Expr x = expr_of(a);
  const Expr y = expr_of(b);
  if (may_be_huge(x)) exact(RealOp::Multiply, x * ir::equals(y, -1), -1);
  return integer(quotient_of(x, y));
}

Scalar operator%(const Scalar& a, const Scalar& b) {
  require_nonzero(b);
  if (either_is_float(a, b)) return real(real_op(RealOp::Remainder, a, b));
  // The product may wrap, but the difference is right.
  const Expr quotient = expr_of(integer(quotient_of(expr_of(a), expr_of(b))));
  return integer(expr_of(a) - expr_of(integer(quotient * expr_of(b))));
}

Scalar pow(const Scalar& a, const Scalar& b) {
  if (either_is_float(a, b) || b < 0) {
    require_nonzero((a != 0) | (b >= 0));
    return real(real_op(RealOp::Power, a, b));
  }
  constexpr int64_t kLargestSymbolicExponent = 8;
  const int64_t exponent = b.as_int();
  Expr base = exponent > kLargestSymbolicExponent ? a.as_int() : expr_of(a);
  Expr result = 1;
  for (int64_t left = exponent; left > 0; left /= 2) {
    if (left % 2 == 1) result = exact(RealOp::Multiply, result, base);
    if (left > 1) base = exact(RealOp::Multiply, base, base);
  }
  return integer(result);
}

Scalar abs(const Scalar& a) {
  const Expr value = expr_of(a);
  return a.is_float() ? real(ir::real(RealOp::Abs, value))
                      : integer(ir::max(value, exact(RealOp::Multiply, value, -1)));
}

Scalar operator==(const Scalar& a, const Scalar& b) {
  return truth(either_is_float(a, b) ? real_op(RealOp::Equal, a, b)
                                     : ir::equals(expr_of(a), expr_of(b)));
}

Scalar operator<(const Scalar& a, const Scalar& b) {
  return truth(either_is_float(a, b) ? real_op(RealOp::Less, a, b) : 1 - expr_of(b <= a));
}

Scalar operator<=(const Scalar& a, const Scalar& b) {
  if (either_is_float(a, b)) return truth(real_op(RealOp::LessEqual, a, b));
  const Expr x = expr_of(a);
  const Expr y = expr_of(b);
  // `at_least` takes the sign of the difference, which may wrap.
  const bool may_wrap = x != 0 && (may_be_huge(x) || may_be_huge(y));
  return truth(may_wrap ? ir::equals(ir::max(x, y), y) : ir::at_least(y, x));
}

Scalar operator!=(const Scalar& a, const Scalar& b) { return truth(1 - expr_of(a == b)); }
Scalar operator>(const Scalar& a, const Scalar& b) { return b < a; }
Scalar operator>=(const Scalar& a, const Scalar& b) { return b <= a; }

Scalar operator&(const Scalar& a, const Scalar& b) {
  return bitwise(a, b, [](const Expr& x, const Expr& y) { return x * y; }, std::bit_and<>());
}

Scalar operator|(const Scalar& a, const Scalar& b) {
  return bitwise(a, b, [](const Expr& x, const Expr& y) { return x + y - x * y; }, std::bit_or<>());
}

Scalar operator^(const Scalar& a, const Scalar& b) {
  return bitwise(
      a, b, [](const Expr& x, const Expr& y) { return x + y - 2 * x * y; }, std::bit_xor<>());
}

Scalar operator<<(const Scalar& a, const Scalar& b) { return a * shift_factor(a, b); }
Scalar operator>>(const Scalar& a, const Scalar& b) { return floor_divide(a, shift_factor(a, b)); }

}  // namespace tegula
