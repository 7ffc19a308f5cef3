// Checks of arguments. Each names its argument in the error.
#pragma once

#include <map>

#include "checks/tensors.h"
#include "descriptors/operators.h"
#include "tegula/extras.h"

namespace tegula::extras {

using checks::describe;
using checks::DTypes;
using checks::wide;

inline constexpr std::initializer_list<DType> kFloats = {float32, float16, bfloat16};
inline constexpr std::initializer_list<DType> kIntegers = {int32, int64, int16, int8, uint8};

DTypes either(DTypes first, const DTypes& second);

/// Runs `body`, which gives the operator's fields, as one op.
Tensors run(const Descriptor& descriptor, Location where, const std::function<Tensors()>& body);
Tensor run_lone(const Descriptor& descriptor, Location where, const std::function<Tensor()>& body);

/// A tensor of any shape.
Tensor tensor_of(const std::string& name, In x, const DTypes& dtypes);
/// A tensor of any shape, and of any dtype whose elements are whole bytes.
Tensor tensor_of(const std::string& name, In x);
/// A number, or a float tensor of one element, as a 0-d float64 tensor.
Tensor number_of(const std::string& name, In x);

/// Checks tensors against patterns with a character for each dim, such as "N4". A digit is that
/// size, and a letter is the same size wherever it comes.
class Patterns {
 public:
  Tensor match(const std::string& name, In x, const DTypes& dtypes, std::string_view pattern);
  void define(char letter, const Scalar& size) { sizes_.emplace(letter, size); }
  const Scalar& operator[](char letter) const { return sizes_.at(letter); }

 private:
  std::map<char, Scalar> sizes_;
};

/// An integer from 0 to 2^31 - 1, since indices are int32.
void require_count(const std::string& name, const Scalar& count);
/// A number from 0 to 1.
void require_fraction(const std::string& name, const Scalar& fraction);
void require_not_nan(const std::string& name, const Scalar& number);
/// 0 or 1.
void require_mode(int64_t mode);
/// `axis` among `rank` dims, counted from the start.
int64_t axis_of(int64_t axis, int rank);

/// The largest along dim 0 of integers that are not negative, or 0 if there are none.
Tensor largest_or_zero(const Tensor& x);

}  // namespace tegula::extras
