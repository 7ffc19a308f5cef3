// From the C arguments of an operator to a plan of its function in tegula/nn.h.
#pragma once

#include <tuple>

#include "capi/plan.h"
#include "descriptors/descriptor.h"
#include "tegula/nn.h"

namespace tegula::capi {

struct Integers {
  const int64_t* values;
  size_t count;
};

/// Sorts the arguments into arrays, run-time scalars and a key of all else. For each, `add` gives a
/// function that makes the operator's own argument while it is traced.
class OperatorCall {
 public:
  struct StandIns {
    const std::vector<Tensor>& tensors;
    const std::vector<Scalar>& scalars;
  };
  template <typename T>
  using Maker = std::function<T(const StandIns&)>;
  template <typename T>
  using As = std::type_identity<T>;
  using QuantizerPair = std::pair<const TegulaQuantizer*, const TegulaQuantizer*>;

  explicit OperatorCall(const Descriptor& descriptor);

  Maker<Operand> add(As<Operand> /*tag*/, const TegulaTensor* tensor);
  Maker<std::optional<Tensor>> add(As<std::optional<Tensor>> /*tag*/, const TegulaTensor* tensor);
  Maker<Scalar> add(As<Scalar> /*tag*/, double value);
  Maker<int64_t> add(As<int64_t> /*tag*/, int64_t value);
  Maker<std::optional<Scalar>> add(As<std::optional<Scalar>> /*tag*/, const double* value);
  Maker<std::optional<int64_t>> add(As<std::optional<int64_t>> /*tag*/, const int64_t* value);
  Maker<nn::Reduction> add(As<nn::Reduction> /*tag*/, int32_t code);
  Maker<bool> add(As<bool> /*tag*/, bool value);
  Maker<OptionalSizes> add(As<OptionalSizes> /*tag*/, Integers list);
  Maker<Dims> add(As<Dims> /*tag*/, Integers list);
  Maker<OptionalDType> add(As<OptionalDType> /*tag*/, const TegulaDataType* type);
  Maker<nn::Quantizers> add(As<nn::Quantizers> /*tag*/, QuantizerPair quantizers);
  Maker<std::optional<nn::Static>> add(As<std::optional<nn::Static>> /*tag*/,
                                       const TegulaQuantizer* quantizer);

  /// Runs `body` only if no earlier call was of this kind.
  std::unique_ptr<TegulaPlan> plan(
      std::initializer_list<const TegulaTensor*> results,
      const std::function<void(const StandIns&, const nn::Outputs&)>& body);

 private:
  std::string next_name() { return names_.at(used_names_++); }
  Maker<std::optional<Tensor>> add_tensor(const std::string& name, const TegulaTensor* tensor);
  Maker<nn::Quantizer> add_quantizer(const std::string& name, const TegulaQuantizer* quantizer);
  std::optional<std::vector<int64_t>> add_list(Integers list);

  std::string_view op_;
  std::string key_;
  /// Of the parameters, and then of the fields.
  std::vector<std::string> names_;
  size_t used_names_ = 0;
  std::vector<ir::ArrayView> views_;
  std::vector<std::string> view_names_;
  std::vector<int64_t> scalars_;
};

template <typename Result, typename... Parameters, typename... Arguments>
TegulaStatus plan_operator(Result (*op)(Parameters...), const Descriptor& descriptor,
                           const std::tuple<Arguments...>& arguments,
                           std::initializer_list<const TegulaTensor*> results, TegulaPlan** plan,
                           size_t* workspace_bytes) noexcept {
  static_assert(sizeof...(Parameters) == sizeof...(Arguments) + 1, "all but the Outputs");
  using Types = std::tuple<OperatorCall::As<std::decay_t<Parameters>>...>;
  const auto make = [&]<size_t... Position>(std::index_sequence<Position...>) {
    OperatorCall call(descriptor);
    // Braces, so that the arguments are added in order.
    const std::tuple makers{
        call.add(std::get<Position>(Types()), std::get<Position>(arguments))...};
    return call.plan(results, [&](const auto& stand_ins, const nn::Outputs& outputs) {
      op(std::get<Position>(makers)(stand_ins)..., outputs);
    });
  };
  return hand_over_plan(descriptor.name, plan, workspace_bytes,
                        [&] { return make(std::index_sequence_for<Arguments...>()); });
}

}  // namespace tegula::capi
