#include "nn/call.h"

#include <algorithm>
#include <limits>

namespace tegula::nn {
namespace {

using checks::listed;
using Names = std::vector<std::string>;

bool contains(const Names& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

/// These are f32, unless their destinations have the data's dtype.
bool is_statistic_or_parameter_gradient(std::string_view field) {
  return contains({"mean", "rstd", "dgamma", "dbeta", "dbias", "dmean", "dinvstd"}, field);
}

/// An operator's fields, and those that the caller wants.
struct Mask {
  Mask(const Descriptor& descriptor, const Outputs& outputs) {
    for (const auto& [field, is_default] : descriptor.fields()) {
      fields.push_back(field);
      if (is_default && !outputs.fields) defaults.push_back(field);
    }
    for (const std::string& field : outputs.fields.value_or(Names())) request("outputs", field);
    for (const auto& [field, destination] : outputs.out) request("out", field);
    if (outputs.fields && outputs.fields->empty() && outputs.out.empty())
      refuse(ErrorKind::Value, "outputs is empty; name some of " + listed(fields, " and "));
  }

  void request(const std::string& argument, const std::string& field) {
    if (!contains(fields, field)) {
      refuse(ErrorKind::Value, argument + " names the unknown field '" + field +
                                   "'; the fields are " + listed(fields, " and "));
    }
    requested_by.emplace(field, argument);
  }

  /// Refuses a field that was requested but does not apply.
  bool wants(const std::string& field, bool applies) const {
    const auto request = requested_by.find(field);
    if (request == requested_by.end()) return applies && contains(defaults, field);
    if (!applies) {
      refuse(ErrorKind::Value, request->second + " names the field '" + field +
                                   "', which these arguments do not give");
    }
    return true;
  }

  Names fields;
  Names defaults;
  /// By field, the argument that names it.
  std::map<std::string, std::string> requested_by;
};

}  // namespace

const Tensor& Results::operator[](std::string_view field) const {
  const auto found = std::ranges::find(computed_, field);
  if (found != computed_.end()) return tensors_[found - computed_.begin()];
  throw Error(ErrorKind::Value, "the results hold " + listed(computed_, " and ") + ", not '" +
                                    std::string(field) + "'");
}

bool Results::has(std::string_view field) const { return contains(computed_, field); }

Results Call::run(const Descriptor& descriptor, Location where, const Outputs& outputs,
                  const std::function<Fields(Call&)>& body) {
  Results results;
  results.tensors_ = as_one_op(descriptor.name, where, [&] {
    const Mask mask(descriptor, outputs);
    results.fields_ = mask.fields;
    Call call;
    for (const std::string& field : mask.fields) {
      if (mask.wants(field, true)) call.requested_.push_back(field);
    }
    const Fields values = body(call);
    std::vector<Tensor> tensors;
    for (size_t i = 0; i < mask.fields.size(); ++i) {
      const std::string& field = mask.fields[i];
      const std::optional<Tensor>& value = values.at(i);
      if (!mask.wants(field, value.has_value()) || !value) continue;
      results.computed_.push_back(field);
      tensors.push_back(clone(*value));
      const auto destination = outputs.out.find(field);
      if (destination == outputs.out.end()) continue;
      // Other libraries have no such dtype, and hold its codes as bytes.
      if (value->dtype() == hifloat8 && destination->second.dtype() == uint8)
        tensors.back() = bitcast(*value, uint8);
      if (is_statistic_or_parameter_gradient(field) &&
          destination->second.dtype() == call.dtype() && value->dtype() == float32)
        tensors.back() = call.rounded(*value);
      call.add_destination(field, destination->second, tensors.back());
    }
    // Values are read before any write, so a destination may be an input.
    for (size_t i = 0; i < tensors.size(); ++i) {
      const auto destination = outputs.out.find(results.computed_[i]);
      if (destination != outputs.out.end()) tensors[i] = copy_(destination->second, tensors[i]);
    }
    return tensors;
  });
  return results;
}

Tensor Call::run_lone(const Descriptor& descriptor, Location where, const Outputs& outputs,
                      const std::function<Tensor(Call&)>& body) {
  return *run(descriptor, where, outputs, [&](Call& call) { return Fields{body(call)}; }).begin();
}

bool Call::is_requested(std::string_view field) const { return contains(requested_, field); }

Tensor Call::unwidened(const std::string& name, In x, const DTypes& dtypes) {
  const Tensor& tensor = require_tensor(name, x);
  require_dtype(name, tensor, dtypes);
  add_input(name, tensor);
  return tensor;
}

Tensor Call::unwidened(const std::string& name, In x, const Sizes& shape, const DTypes& dtypes) {
  Tensor tensor = unwidened(name, x, dtypes);
  require_shape(name, tensor, shape);
  return tensor;
}

Tensor Call::data(const std::string& name, In x, const std::optional<Operand>& other) {
  const Tensor& tensor = require_tensor(name, x);
  Tensor values = input(name, x, {float32, float16, bfloat16});
  if (tensor.ndim() == 0)
    refuse(ErrorKind::Value, name + " must have at least 1 dim, got " + describe(tensor));
  data_name_ = name;
  shape_ = values.shape();
  const bool widens = other && other->tensor() != nullptr && other->tensor()->dtype() == float32;
  dtype_ = widens ? float32 : tensor.dtype();
  return values;
}

Tensor Call::like_data(const std::string& name, In x) { return input(name, x, shape_, {dtype_}); }

Tensor Call::parameter(const std::string& name, In x, const Sizes& shape) {
  return input(name, x, shape, {dtype_, float32});
}

Tensor Call::input(const std::string& name, In x, const Sizes& shape, const DTypes& dtypes) {
  return wide(unwidened(name, x, shape, dtypes));
}

Tensor Call::input(const std::string& name, In x, const DTypes& dtypes) {
  return wide(unwidened(name, x, dtypes));
}

std::string Call::describe_data() const { return data_name_ + " " + describe_shape(shape_); }

void Call::add_input(const std::string& name, const Tensor& tensor) {
  if (!inputs_.empty() && !tensor.is_traced() && !inputs_[0].tensor.is_traced()) {
    const Device expected = inputs_[0].tensor.device();
    if (tensor.device() != expected) {
      refuse(ErrorKind::Value, name + " is on " + to_string(tensor.device()) + ", but " +
                                   inputs_[0].name + " is on " + to_string(expected));
    }
  }
  inputs_.push_back({name, tensor});
}

void Call::add_destination(const std::string& field, const Tensor& destination,
                           const Tensor& value) {
  const std::string name = "out['" + field + "']";
  add_input(name, destination);
  require_dtype(name, destination, {value.dtype()});
  require_shape(name, destination, value.shape());
  if (is_unwritable(destination))
    refuse(ErrorKind::Value, name + " is read-only, or its elements overlap each other");
  for (const Named& other : destinations_) {
    if (sharing_of(destination, other.tensor) != Sharing::None)
      refuse(ErrorKind::Value, name + " overlaps " + other.name);
  }
  for (const Named& other : inputs_) {
    if (sharing_of(destination, other.tensor) != Sharing::Partial) continue;
    refuse(ErrorKind::Value, name + " partly overlaps " + other.name +
                                 ". It may be the very same view, or apart from it");
  }
  destinations_.push_back({name, destination});
}

double lowest_of(DType wide) {
  return wide == float64 ? std::numeric_limits<double>::lowest()
                         : std::numeric_limits<float>::lowest();
}

int64_t axis_of(int64_t dim, int rank) {
  if (dim >= -rank && dim < rank) return dim < 0 ? dim + rank : dim;
  refuse(ErrorKind::Index, "dim " + std::to_string(dim) + " is out of range for a tensor of " +
                               std::to_string(rank) + " dims");
}

Scalar product(const Sizes& sizes) {
  Scalar count = 1;
  for (const Scalar& size : sizes) count = count * size;
  return count;
}

}  // namespace tegula::nn
