// For writing an operator out of ops, so that it checks and fails as they do.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "tegula/error.h"
#include "tegula/tensor.h"

namespace tegula {

/// Runs `body` as one op: errors name `name` and `where`, and outside `jit` it is one program. The
/// rest of this header is for such a body.
std::vector<Tensor> as_one_op(std::string_view name, Location where,
                              const std::function<std::vector<Tensor>()>& body);

/// Throws the user's error, with the op's name and line.
[[noreturn]] void refuse(ErrorKind kind, const std::string& message);
/// Refuses with `message()` unless `condition` holds, in this call and in later ones.
void require(const Scalar& condition, const std::function<std::string()>& message);
/// The same for equal shapes, whose run-time sizes are one from then on.
void require_equal(const Sizes& a, const Sizes& b, const std::function<std::string()>& message);

/// Of a float. Unlike `as_int`, it stays a run-time value.
Scalar floor_to_integer(const Scalar& x);

/// Whether the arrays of the call being traced are on a GPU, where other tiles may suit.
bool traces_for_gpu();

/// As "[3, 4]", with the sizes of the call being traced.
std::string describe_shape(const Sizes& shape);

/// Whether the tensor is an argument's that is read-only, or whose elements may share memory.
bool is_unwritable(const Tensor& tensor);

enum class Sharing {
  /// Also what tracing cannot tell, as for two slices of one traced tensor.
  None,
  Identical,
  Partial,
};
/// How the two lie in memory. The answer holds for later calls if `written` is indeed written.
Sharing sharing_of(const Tensor& written, const Tensor& other);

}  // namespace tegula
