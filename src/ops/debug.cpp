// Looking at values: print_if, dump and allclose.
#include "ir/message.h"
#include "ops/elementwise.h"

namespace tegula {

using namespace ops;

namespace {

/// The text around each `{}`, of which there must be `count`.
std::vector<std::string> pieces_of(std::string_view format, std::string_view parameter,
                                   size_t count) {
  std::vector<std::string> pieces(1);
  for (size_t i = 0; i < format.size(); ++i) {
    const std::string_view pair = format.substr(i, 2);
    if (pair == "{}") {
      pieces.emplace_back();
      ++i;
    } else if (pair == "{{" || pair == "}}") {
      pieces.back() += format[i++];
    } else if (format[i] == '{' || format[i] == '}') {
      reject(ErrorKind::Value, "braces in ", parameter,
             " must be a plain {}, or be doubled to stand for themselves; got '", format, "'");
    } else {
      pieces.back() += format[i];
    }
  }
  if (pieces.size() != count + 1) {
    reject(ErrorKind::Value, parameter, " has ", pieces.size() - 1, " {}, but there are ", count,
           " arguments to fill them");
  }
  return pieces;
}

/// The operand's elements, exactly, in a dtype that NumPy has.
Value widened(In operand) {
  if (const Scalar* scalar = operand.scalar()) {
    DType dtype = scalar->is_float() ? float64 : default_dtype(*scalar);
    if (scalar->state().beyond_int64) dtype = uint64;
    return scalar_value(*scalar, {}, dtype, dtype);
  }
  const Value value = read(traced(operand));
  if (ir::numpy_name(value->dtype)) return value;
  return builder().cast(value, is_float(value->dtype) ? float32 : int8);
}

std::vector<Tensor> add_print(In cond, const ir::Message& message,
                              const std::vector<Operand>& operands) {
  when(cond, [&] {
    ir::Node print{.op = ir::Op::Print, .message = message};
    for (const Operand& operand : operands) print.operands.push_back(widened(operand));
    builder().add(std::move(print));
  });
  return {};
}

/// |a - b| in f64. Integers beyond 2^53 differ in bits that f64 drops, so those are subtracted
/// apart.
Tensor distance(const Tensor& a, const Tensor& b) {
  if (is_float(a.dtype()) || is_float(b.dtype())) return abs(cast(a, float64) - cast(b, float64));
  const auto halves = [](const Tensor& x) {
    const Tensor wide = cast(x, x.dtype() == uint64 ? uint64 : int64);
    return std::pair(cast(wide >> 32, float64), cast(wide & 0xFFFFFFFF, float64));
  };
  const auto [high_a, low_a] = halves(a);
  const auto [high_b, low_b] = halves(b);
  return abs((high_a - high_b) * 0x1p32 + (low_a - low_b));
}

/// A Python float must not pass through float32.
Tensor as_tensor(In operand) {
  const Value value = widened(operand);
  return make_tensor(value, operand.tensor() != nullptr ? traced(operand).shape : Shape());
}

}  // namespace

void print_if(In cond, const std::string& format, const OperandList& arguments) {
  record("print_if", cond.where(), [&] {
    return add_print(cond, {pieces_of(format, "fmt", arguments.size()), false}, arguments);
  });
}

void dump(In x, const std::string& path, const OperandList& arguments, In cond) {
  record("dump", x.where(), [&] {
    if (path.find('\0') != std::string::npos)
      reject(ErrorKind::Value, "path must not hold a null character");
    for (const Operand& argument : arguments) {
      if (argument.tensor() != nullptr && argument.tensor()->ndim() > 0) {
        reject(ErrorKind::Type, "only scalars and 0-d tensors can go into a path, got ",
               describe(traced(argument)));
      }
    }
    std::vector<Operand> operands = arguments;
    operands.push_back(x);
    return add_print(cond, {pieces_of(path, "path", arguments.size()), true}, operands);
  });
}

Scalar allclose(In a, In b, const Scalar& rtol, const Scalar& atol, bool equal_nan) {
  const OpScope scope("allclose", a.where());
  const Tensor all_close = record("allclose", a.where(), [&] {
    trace().require(expr_of((rtol >= 0) & (atol >= 0)), ErrorKind::Value,
                    [] { return std::string("rtol and atol must not be negative"); });
    const Tensor x = as_tensor(a);
    const Tensor y = as_tensor(b);
    const Tensor wide_x = cast(x, float64);
    const Tensor wide_y = cast(y, float64);
    const Tensor is_near = distance(x, y) <= abs(wide_y) * rtol + atol;
    const Tensor is_close = where(isfinite(wide_x) & isfinite(wide_y), is_near, wide_x == wide_y);
    return cast(all(equal_nan ? is_close | (isnan(wide_x) & isnan(wide_y)) : is_close), int64);
  });
  return Scalar(all_close) != 0;
}

}  // namespace tegula
