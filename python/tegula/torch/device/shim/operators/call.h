// One call, split into its kind and the values that a plan takes at launch.
#pragma once

#include "operators/operator.h"
#include "plan_api.h"

namespace tegula::device {

/// Set once, before any operator runs.
inline const api::Plans* plan_table = nullptr;

/// Nothing if plans cannot take the tensor's dtype or rank.
std::optional<api::Array> array_of(const at::Tensor& tensor, bool with_dims = true);
at::ScalarType scalar_type_of(int dtype);

/// Calls with equal keys have the same dtypes, ranks, options, orders of strides and overlaps.
/// Their sizes are 0, 1 or equal to each other in the same places, and their run-time numbers lie
/// on the same sides of 0 and 1. What PyTorch checks and how it lays results out rarely turn on
/// more.
class Call {
 public:
  /// With `ignores_layout`, the key holds of a tensor just its dtype and whether it has dims.
  Call(const Operator& called, Arguments given, c10::Device place, bool ignores_layout);

  std::string_view key() const {
    return {reinterpret_cast<const char*>(tokens_.data()), tokens_.size() * sizeof(int64_t)};
  }

  bool gives_blocks() const { return roles.find('L') != std::string::npos; }

  const Operator& op;
  Arguments arguments;
  c10::Device device;
  /// The device's tensors, in order.
  c10::SmallVector<const at::Tensor*, 8> tensors;
  c10::SmallVector<int64_t, 8> scalars;
  /// A letter for each argument, or for each item of one that is a list: 'A' for an array, 'N' for
  /// a run-time number, 'H' for a host tensor's number, 'C' for a constant, '?' for anything else.
  /// A blocked array is 'B', 'T' if it is transposed, or 'L' if the result is blocked like it. Its
  /// last two sizes count as run-time numbers.
  std::string roles;

 private:
  void add(const c10::IValue& value, Treatment treatment);
  void add_number(const c10::Scalar& number, Treatment treatment, char role);
  void add_host_tensor(const at::Tensor& tensor);
  char add_format(const at::Tensor& tensor);
  void add_layout(const at::Tensor& tensor);
  void add_overlaps();
  int64_t size_class(int64_t size);

  bool ignores_layout_;
  c10::SmallVector<int64_t, 96> tokens_;
  c10::SmallVector<int64_t, 16> distinct_sizes_;
};

}  // namespace tegula::device
