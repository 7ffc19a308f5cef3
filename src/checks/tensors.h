// Checks of arguments that the fused operators and the extra ones share.
#pragma once

#include "tegula/compose.h"
#include "tegula/ops.h"

namespace tegula::checks {

using DTypes = std::vector<DType>;

inline Tensor wide(const Tensor& x) { return cast(x, float32); }

/// The operand's tensor, unchecked but for being one.
const Tensor& require_tensor(const std::string& name, In x);
void require_dtype(const std::string& name, const Tensor& tensor, const DTypes& dtypes);
void require_shape(const std::string& name, const Tensor& tensor, const Sizes& shape);
/// `eps`, checked.
Scalar epsilon(const Scalar& eps);

/// As "float32[3, 4]".
std::string describe(const Tensor& tensor);
/// As "a, b or c".
std::string listed(const std::vector<std::string>& names, const std::string& last_separator);
/// The dims from `first` up to `end`.
std::vector<int64_t> dims_from(int64_t first, int64_t end);

}  // namespace tegula::checks
