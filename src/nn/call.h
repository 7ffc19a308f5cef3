// What every operator shares: checking its tensors, and delivering the fields that were asked for.
#pragma once

#include "checks/tensors.h"
#include "descriptors/operators.h"
#include "tegula/nn.h"

namespace tegula::nn {

using checks::describe;
using checks::dims_from;
using checks::DTypes;
using checks::epsilon;
using checks::require_dtype;
using checks::require_shape;
using checks::require_tensor;
using checks::wide;

/// An operator's fields, in order. One that does not apply to the call is empty.
using Fields = std::vector<std::optional<Tensor>>;

class Call {
 public:
  /// `body` describes all the fields, and the compiler drops the work of those that are not
  /// delivered.
  static Results run(const Descriptor& descriptor, Location where, const Outputs& outputs,
                     const std::function<Fields(Call&)>& body);
  /// For an operator with a lone result.
  static Tensor run_lone(const Descriptor& descriptor, Location where, const Outputs& outputs,
                         const std::function<Tensor(Call&)>& body);

  /// For a body with loops, whose writes are never dropped.
  bool is_requested(std::string_view field) const;

  // These two check an argument, and give it as it is.

  Tensor unwidened(const std::string& name, In x, const DTypes& dtypes);
  Tensor unwidened(const std::string& name, In x, const Sizes& shape, const DTypes& dtypes);

  // Each of these checks an argument, and gives it as float32.

  /// The tensor that sets the data's shape. The data's dtype is its own, or float32 if `other` is.
  Tensor data(const std::string& name, In x, const std::optional<Operand>& other = {});
  /// Of the data's shape and dtype.
  Tensor like_data(const std::string& name, In x);
  /// Of the data's dtype or float32.
  Tensor parameter(const std::string& name, In x, const Sizes& shape);
  Tensor input(const std::string& name, In x, const Sizes& shape, const DTypes& dtypes);
  /// Of any shape.
  Tensor input(const std::string& name, In x, const DTypes& dtypes);

  /// As "x float32[3, 4]".
  std::string describe_data() const;

  const Sizes& shape() const { return shape_; }
  int rank() const { return static_cast<int>(shape_.size()); }
  DType dtype() const { return dtype_; }
  /// A data output: `x`, rounded to the data's dtype.
  Tensor rounded(const Tensor& x) const { return cast(x, dtype_); }

 private:
  struct Named {
    std::string name;
    Tensor tensor;
  };

  void add_input(const std::string& name, const Tensor& tensor);
  void add_destination(const std::string& field, const Tensor& destination, const Tensor& value);

  std::vector<std::string> requested_;
  std::string data_name_;
  Sizes shape_;
  DType dtype_ = float32;
  std::vector<Named> inputs_;
  std::vector<Named> destinations_;
};

/// What the operators that also take float64 compute in.
inline DType wide_for(DType dtype) { return dtype == float64 ? float64 : float32; }
/// Where a running maximum starts. Unlike -inf, it keeps scores of -inf from giving inf - inf.
double lowest_of(DType wide);
/// `dim` of a tensor of `rank` dims, counted from the start.
int64_t axis_of(int64_t dim, int rank);
Scalar product(const Sizes& sizes);

}  // namespace tegula::nn
