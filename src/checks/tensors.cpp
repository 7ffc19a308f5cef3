#include "checks/tensors.h"

#include <algorithm>
#include <numeric>

namespace tegula::checks {

const Tensor& require_tensor(const std::string& name, In x) {
  if (x.tensor() == nullptr) refuse(ErrorKind::Type, name + " must be a tensor, got a number");
  return *x.tensor();
}

void require_dtype(const std::string& name, const Tensor& tensor, const DTypes& dtypes) {
  if (std::ranges::count(dtypes, tensor.dtype()) > 0) return;
  std::vector<std::string> names;
  for (const DType dtype : dtypes) {
    if (std::ranges::count(names, to_string(dtype)) == 0) names.push_back(to_string(dtype));
  }
  refuse(ErrorKind::Type, name + " must be " + listed(names, " or ") + ", got " + describe(tensor));
}

void require_shape(const std::string& name, const Tensor& tensor, const Sizes& shape) {
  require_equal(shape, tensor.shape(), [&] {
    return name + " must have shape " + describe_shape(shape) + ", got " + describe(tensor);
  });
}

Scalar epsilon(const Scalar& eps) {
  require(eps >= 0, [] { return "eps must not be negative or NaN"; });
  return eps;
}

std::string describe(const Tensor& tensor) {
  return to_string(tensor.dtype()) + describe_shape(tensor.shape());
}

std::string listed(const std::vector<std::string>& names, const std::string& last_separator) {
  std::string list;
  for (size_t i = 0; i < names.size(); ++i)
    list += (i == 0 ? "" : (i + 1 < names.size() ? ", " : last_separator)) + names[i];
  return list;
}

std::vector<int64_t> dims_from(int64_t first, int64_t end) {
  std::vector<int64_t> dims(end - first);
  std::iota(dims.begin(), dims.end(), first);
  return dims;
}

}  // namespace tegula::checks
