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

class Operand;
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

  /// A handle that is copied or assigned in the body of a `parallel`, `loop` or `when` cannot be
  /// used after that body, or in its next iteration.
  Tensor(const Tensor& other);
  Tensor(Tensor&&) noexcept = default;
  /// `x = y` moves the handle.
  Tensor& operator=(const Tensor& other) &;
  /// `x[i] = y`, like any assignment to a temporary, writes the elements.
  // NOLINTNEXTLINE(misc-unconventional-assign-operator)
  Tensor operator=(const Operand& source) const&&;
  ~Tensor() = default;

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
  /// NumPy's basic indexing. The result aliases this tensor.
  Tensor operator[](const Subscripts& subscripts) const;

  bool is_traced() const;
  /// Of the real array; an error for a traced tensor.
  Device device() const;
  /// The real array; an error for a traced tensor. For a view that is not
  /// contiguous, each call brings a read-only copy up to date.
  const Array& array() const;

  const TensorState& state() const { return *state_; }
  const Scope* assigned_in() const { return assigned_in_.get(); }

 private:
  std::shared_ptr<const TensorState> state_;
  std::shared_ptr<const Scope> assigned_in_;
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

/// What ops take for several operands: a braced list, or any range, such as what `split` returns.
struct OperandList : std::vector<Operand> {
  OperandList() = default;
  OperandList(std::initializer_list<Operand> list) : vector(list) {}
  template <typename Range>
    requires requires(const Range& range) { Operand(*range.begin()); }
  OperandList(const Range& range, Location at = Location()) {
    for (const auto& item : range) {
      if constexpr (std::same_as<decltype(item), const Operand&>) {
        push_back(item);
      } else {
        emplace_back(item, at);
      }
    }
  }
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
