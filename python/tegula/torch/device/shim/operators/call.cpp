#include "operators/call.h"

#include <ATen/Context.h>
#include <ATen/MemoryOverlap.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "operators/blocked.h"

namespace tegula::device {
namespace {

using at::ScalarType;

/// In the order of `tegula::DType`.
constexpr std::array<ScalarType, api::kDTypeCount> kScalarTypes = {ScalarType::Bool,
                                                                   ScalarType::Char,
                                                                   ScalarType::Short,
                                                                   ScalarType::Int,
                                                                   ScalarType::Long,
                                                                   ScalarType::Byte,
                                                                   ScalarType::UInt16,
                                                                   ScalarType::UInt32,
                                                                   ScalarType::UInt64,
                                                                   ScalarType::Half,
                                                                   ScalarType::BFloat16,
                                                                   ScalarType::Float,
                                                                   ScalarType::Double,
                                                                   ScalarType::Undefined,
                                                                   ScalarType::Undefined,
                                                                   ScalarType::Float8_e4m3fn,
                                                                   ScalarType::Float8_e5m2,
                                                                   ScalarType::Float8_e8m0fnu,
                                                                   ScalarType::Float4_e2m1fn_x2,
                                                                   ScalarType::Undefined};

enum class Token : uint8_t { Absent, List, Text, Array, Host, Bool, Integer, Real, Other };

int64_t token(Token kind, int64_t detail = 0) { return static_cast<int64_t>(kind) | detail << 8; }

bool is_fixed(double value, Treatment treatment) {
  switch (treatment) {
    case Treatment::RunTime: return false;
    case Treatment::Factor: return value == 1;
    case Treatment::Exponent: return std::abs(value) <= 4 && 2 * value == std::trunc(2 * value);
    default: return true;
  }
}

int64_t real_class(double value) {
  if (std::isnan(value)) return -1;
  int64_t rank = 0;
  for (const double bound : {-HUGE_VAL, 0.0, 1.0, HUGE_VAL})
    rank += (value >= bound ? 1 : 0) + (value > bound ? 1 : 0);
  return rank;
}

}  // namespace

std::optional<api::Array> array_of(const at::Tensor& tensor, bool with_dims) {
  const auto* type = std::ranges::find(kScalarTypes, tensor.scalar_type());
  if (type == kScalarTypes.end() || (with_dims && tensor.dim() > api::kMostDims))
    return std::nullopt;
  // A storage that was shrunk under its tensor must not reach a kernel.
  const auto [first, end] = byte_span(tensor);
  void* const data = first == end ? nullptr : tensor.mutable_data_ptr();
  api::Array array{data, static_cast<int>(type - kScalarTypes.begin()), 0, {}, {}};
  if (!with_dims) return array;
  array.rank = static_cast<int>(tensor.dim());
  std::ranges::copy(tensor.sizes(), array.shape);
  std::ranges::copy(tensor.strides(), array.strides);
  return array;
}

ScalarType scalar_type_of(int dtype) {
  const ScalarType type = kScalarTypes.at(dtype);
  return type == ScalarType::Undefined ? ScalarType::Byte : type;
}

Call::Call(const Operator& called, Arguments given, c10::Device place, bool ignores_layout)
    : op(called), arguments(given), device(place), ignores_layout_(ignores_layout) {
  tokens_ = {ignores_layout ? 1 : 0, options.dynamic_shapes ? 1 : 0, device.index(),
             static_cast<int64_t>(c10::get_default_dtype_as_scalartype()),
             at::globalContext().deterministicAlgorithms() ? 1 : 0};
  if (op.is_random) scalars.push_back(0);
  for (size_t i = 0; i < arguments.size(); ++i) add(arguments[i], op.treatments[i]);
  if (!ignores_layout) add_overlaps();
}

void Call::add(const c10::IValue& value, Treatment treatment) {
  if (value.isTensor() && value.toTensor().defined()) {
    const at::Tensor& tensor = value.toTensor();
    if (!is_on_device(tensor)) return add_host_tensor(tensor);
    tensors.push_back(&tensor);
    roles += add_format(tensor);
    tokens_.push_back(
        token(Token::Array, static_cast<int64_t>(tensor.scalar_type()) | roles.back() << 8));
    tokens_.push_back(ignores_layout_ ? std::min<int64_t>(tensor.dim(), 1) : tensor.dim());
    if (!ignores_layout_) add_layout(tensor);
  } else if (value.isList()) {
    tokens_.push_back(token(Token::List, static_cast<int64_t>(value.toListRef().size())));
    for (const c10::IValue& item : value.toListRef()) add(item, treatment);
  } else if (value.isInt() || value.isDouble() || value.isBool()) {
    add_number(value.toScalar(), treatment, 'N');
  } else if (value.isString()) {
    roles += 'C';
    tokens_.push_back(token(Token::Text, static_cast<int64_t>(value.toStringRef().size())));
    tokens_.append(value.toStringRef().begin(), value.toStringRef().end());
  } else {
    // No plan looks at a device or a generator.
    const bool is_absent =
        value.isNone() || value.isTensor() || value.isDevice() || value.isGenerator();
    roles += is_absent ? 'C' : '?';
    tokens_.push_back(is_absent ? token(Token::Absent)
                                : token(Token::Other, value.isComplexDouble() ? 1 : 0));
  }
}

void Call::add_number(const c10::Scalar& number, Treatment treatment, char role) {
  const bool is_real = number.isFloatingPoint();
  const bool is_bool = number.isBoolean();
  const int64_t bits = is_real ? std::bit_cast<int64_t>(number.toDouble()) : number.toLong();
  const bool is_constant = (is_bool && role == 'N') || is_fixed(number.toDouble(), treatment);
  const Token integral = is_bool ? Token::Bool : Token::Integer;
  tokens_.push_back(token(is_real ? Token::Real : integral, is_constant ? 1 : 0));
  roles += is_constant ? 'C' : role;
  if (!is_constant) scalars.push_back(bits);
  if (is_constant || op.has_exact_keys) return tokens_.push_back(bits);
  tokens_.push_back(is_real ? real_class(number.toDouble()) : size_class(bits));
}

void Call::add_host_tensor(const at::Tensor& tensor) {
  // A number that stands for a tensor counts for less in promotion than a 0-d tensor does.
  const bool is_number = tensor.unsafeGetTensorImpl()->is_wrapped_number();
  const ScalarType type = tensor.scalar_type();
  tokens_.push_back(token(Token::Host, 2 * static_cast<int64_t>(type) + (is_number ? 1 : 0)));
  const char role = is_number ? 'N' : 'H';
  if (tensor.is_complex() || type == ScalarType::UInt64) {
    roles += '?';
  } else if (is_number && type == ScalarType::Double) {
    // The common case, which `item` would send through the dispatcher.
    add_number(*tensor.const_data_ptr<double>(), Treatment::RunTime, role);
  } else {
    add_number(tensor.item(), Treatment::RunTime, role);
  }
}

char Call::add_format(const at::Tensor& tensor) {
  const Extent extent = extent_of(tensor);
  if (extent == Extent::Plain) return 'A';
  if (extent == Extent::Part) return '?';
  scalars.append({tensor.size(-2), tensor.size(-1)});
  if (extent == Extent::Transposed) return 'T';
  return op.is_elementwise && tensors.size() == 1 ? 'L' : 'B';
}

void Call::add_layout(const at::Tensor& tensor) {
  const c10::IntArrayRef strides = tensor.strides();
  if (op.has_exact_keys) {
    tokens_.append(tensor.sizes().begin(), tensor.sizes().end());
    return tokens_.append(strides.begin(), strides.end());
  }
  for (const int64_t size : tensor.sizes()) tokens_.push_back(size_class(size));
  tokens_.push_back((tensor.is_contiguous() ? 1 : 0) +
                    (tensor.is_non_overlapping_and_dense() ? 1 : 0));
  for (const int64_t stride : strides) {
    const auto is_smaller = [&](int64_t other) { return other < stride; };
    tokens_.push_back(stride == 0 ? -1 : std::ranges::count_if(strides, is_smaller));
  }
}

void Call::add_overlaps() {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!op.writes(i) || !arguments[i].isTensor()) continue;
    const at::Tensor& written = arguments[i].toTensor();
    for (const at::Tensor* other : tensors) {
      const bool shares = written.defined() && written.is_alias_of(*other);
      tokens_.push_back(shares ? static_cast<int64_t>(at::get_overlap_status(written, *other))
                               : -1);
    }
  }
}

int64_t Call::size_class(int64_t size) {
  // A long list of tensors would take quadratic time, and have too many kinds.
  constexpr size_t kMostDistinct = 16;
  if (size < 2) return std::max<int64_t>(size, -2);
  const int64_t place = std::ranges::find(distinct_sizes_, size) - distinct_sizes_.begin();
  if (place == std::ssize(distinct_sizes_) && distinct_sizes_.size() < kMostDistinct)
    distinct_sizes_.push_back(size);
  return 2 + place;
}

}  // namespace tegula::device
