// What every operator shares: checking its tensors, and delivering the fields that were asked for.
#pragma once

#include "checks/tensors.h"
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
  /// `fields` are names between spaces, with those outside the default mask in brackets. `body`
  /// describes them all, and the compiler drops the work of those that are not delivered.
  static Results run(std::string_view name, Location where, std::string_view fields,
                     const Outputs& outputs, const std::function<Fields(Call&)>& body);
  /// For an operator with a lone result.
  static Tensor run_lone(std::string_view name, Location where, std::string_view field,
                         const Outputs& outputs, const std::function<Tensor(Call&)>& body);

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

  std::string data_name_;
  Sizes shape_;
  DType dtype_ = float32;
  std::vector<Named> inputs_;
  std::vector<Named> destinations_;
};

/// `dim` of a tensor of `rank` dims, counted from the start.
int64_t axis_of(int64_t dim, int rank);
Scalar product(const Sizes& sizes);

}  // namespace tegula::nn
