#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "tegula/array.h"
#include "tegula/dtype.h"
#include "tegula/location.h"
#include "tegula/scalar.h"

namespace tegula {

struct TensorState;

using Sizes = std::vector<Scalar>;

/// Python's `start:stop:step`.
struct Slice {
  std::optional<Scalar> start = {};
  std::optional<Scalar> stop = {};
  Scalar step = 1;
};
struct Ellipsis {};
struct NewAxis {};
/// One entry of a basic index, as in `x[{0, Slice{.stop = 4}, NewAxis{}}]`.
using Subscript = std::variant<Scalar, Slice, Ellipsis, NewAxis>;

// NOLINTBEGIN(google-explicit-constructor)

struct Subscripts {
  Subscripts(std::initializer_list<Subscript> list, Location at = Location())
      : entries(list), where(at) {}
  Subscripts(std::vector<Subscript> list, Location at = Location())
      : entries(std::move(list)), where(at) {}
  Subscripts(int64_t index, Location at = Location()) : entries{Scalar(index)}, where(at) {}
  Subscripts(const Scalar& index, Location at = Location()) : entries{index}, where(at) {}

  std::vector<Subscript> entries;
  Location where;
};

/// Inside `jit`, a stand-in that records what is done to it. Outside, a real array: an op on real
/// arrays runs at once, as a one-op program. Copying a Tensor copies the handle.
class Tensor {
 public:
  Tensor(Array array);
  explicit Tensor(std::shared_ptr<const TensorState> state) : state_(std::move(state)) {}

  DType dtype() const;
  int ndim() const;
  Sizes shape() const;
  /// The leading box within `shape()` that ops see.
  Sizes valid_shape() const;
  Scalar size(int64_t dim, Location where = Location()) const;
  Scalar numel() const;

  Tensor T(Location where = Location()) const;
  Tensor mT(Location where = Location()) const;
  Tensor to(DType dtype, Location where = Location()) const;
  /// NumPy's basic indexing. Inside `jit` the result aliases this tensor.
  Tensor operator[](const Subscripts& subscripts) const;

  bool is_traced() const;
  /// The real array; an error for a traced tensor.
  const Array& array() const;

  const TensorState& state() const { return *state_; }

 private:
  std::shared_ptr<const TensorState> state_;
};

/// What ops take: a tensor or a weak scalar. It also notes the caller's line for error messages.
class Operand {
 public:
  Operand(Tensor tensor, Location at = Location()) : value_(std::move(tensor)), where_(at) {}
  Operand(Array array, Location at = Location()) : value_(Tensor(std::move(array))), where_(at) {}
  Operand(Scalar scalar, Location at = Location()) : value_(std::move(scalar)), where_(at) {}
  template <typename T>
    requires std::is_arithmetic_v<T>
  Operand(T number, Location at = Location()) : value_(Scalar(number)), where_(at) {}

  /// Exactly one of these two is not null.
  const Tensor* tensor() const { return std::get_if<Tensor>(&value_); }
  const Scalar* scalar() const { return std::get_if<Scalar>(&value_); }
  Location where() const { return where_; }

 private:
  std::variant<Tensor, Scalar> value_;
  Location where_;
};

/// One dim, several, or by default all. Negative dims count from the end.
struct Dims {
  Dims() : is_default(true) {}
  Dims(int64_t dim) : list{dim} {}
  Dims(std::initializer_list<int64_t> dims) : list(dims) {}
  Dims(std::vector<int64_t> dims) : list(std::move(dims)) {}

  /// As in PyTorch, an empty list means all dims too, except to `any`, `all`, `squeeze` and `flip`.
  std::vector<int64_t> list;
  bool is_default = false;
};

// NOLINTEND(google-explicit-constructor)

}  // namespace tegula
