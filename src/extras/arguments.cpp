#include "extras/arguments.h"

namespace tegula::extras {

DTypes either(DTypes first, const DTypes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensors run(const Descriptor& descriptor, Location where, const std::function<Tensors()>& body) {
  return as_one_op(descriptor.name, where, body);
}

Tensor run_lone(const Descriptor& descriptor, Location where, const std::function<Tensor()>& body) {
  return run(descriptor, where, [&] { return Tensors{body()}; })[0];
}

Tensor tensor_of(const std::string& name, In x, const DTypes& dtypes) {
  const Tensor& tensor = checks::require_tensor(name, x);
  checks::require_dtype(name, tensor, dtypes);
  return tensor;
}

Tensor tensor_of(const std::string& name, In x) {
  const Tensor& tensor = checks::require_tensor(name, x);
  const DType dtype = tensor.dtype();
  if (dtype == int4 || dtype == uint4 || dtype == float4_e2m1)
    refuse(ErrorKind::Type, name + " must not have a 4-bit dtype, got " + describe(tensor));
  return tensor;
}

Tensor number_of(const std::string& name, In x) {
  if (x.scalar() != nullptr) return full({}, x, float64);
  const Tensor tensor = tensor_of(name, x, either(kFloats, {float64}));
  require_equal(Sizes(tensor.ndim(), 1), tensor.shape(),
                [&] { return name + " must have one element, got " + describe(tensor); });
  return cast(reshape(tensor, {}), float64);
}

Tensor Patterns::match(const std::string& name, In x, const DTypes& dtypes,
                       std::string_view pattern) {
  Tensor tensor = tensor_of(name, x, dtypes);
  std::string spelt;
  for (const char size : pattern) spelt += (spelt.empty() ? "" : ", ") + std::string(1, size);
  const std::string rule = name + " must have shape [" + spelt + "]";
  if (tensor.ndim() != std::ssize(pattern))
    refuse(ErrorKind::Value, rule + ", got " + describe(tensor));

  Sizes expected;
  for (const char size : pattern) {
    const bool is_digit = size >= '0' && size <= '9';
    if (!is_digit) define(size, tensor.size(std::ssize(expected)));
    expected.push_back(is_digit ? Scalar(size - '0') : sizes_.at(size));
  }
  require_equal(expected, tensor.shape(), [&] {
    return rule + ", here " + describe_shape(expected) + ", got " + describe(tensor);
  });
  return tensor;
}

void require_count(const std::string& name, const Scalar& count) {
  if (count.is_float()) refuse(ErrorKind::Type, name + " must be an integer, got a float");
  require((count >= 0) & (count <= INT32_MAX),
          [&] { return name + " must be from 0 to 2^31 - 1"; });
}

void require_fraction(const std::string& name, const Scalar& fraction) {
  require((fraction >= 0) & (fraction <= 1), [&] { return name + " must be from 0 to 1"; });
}

void require_not_nan(const std::string& name, const Scalar& number) {
  require((number < 0) | (number >= 0), [&] { return name + " must not be NaN"; });
}

void require_mode(int64_t mode) {
  if (mode != 0 && mode != 1)
    refuse(ErrorKind::Value, "mode must be 0 or 1, got " + std::to_string(mode));
}

int64_t axis_of(int64_t axis, int rank) {
  if (axis >= -rank && axis < rank) return axis < 0 ? axis + rank : axis;
  refuse(ErrorKind::Index,
         "axis " + std::to_string(axis) + " is out of range for " + std::to_string(rank) + " dims");
}

Tensor largest_or_zero(const Tensor& x) {
  // `amax` refuses an empty dim, and a row of zeros changes nothing else.
  Sizes padding(2 * x.ndim(), 0);
  padding.back() = 1;
  return amax(pad(x, padding), 0);
}

}  // namespace tegula::extras
