#include "capi/operator_call.h"

#include <bit>
#include <map>

#include "capi/tensors.h"
#include "ops/trace.h"
#include "support/lasting.h"
#include "support/recent.h"

namespace tegula::capi {
namespace {

template <typename T>
using Maker = OperatorCall::Maker<T>;

/// Shapes and counts are part of a key, so there is no end of them.
struct Operators {
  Recent<std::string, Dispatcher, 1024> dispatchers;
};

std::shared_ptr<Dispatcher> dispatcher_for(const std::string& key) {
  std::shared_ptr<Dispatcher> evicted;
  const Lasting<Operators> operators;
  std::shared_ptr<Dispatcher>& dispatcher = operators->dispatchers.use(key, evicted);
  if (dispatcher == nullptr) dispatcher = std::make_shared<Dispatcher>(JitOptions());
  return dispatcher;
}

template <typename T>
Maker<T> constant(T value) {
  return [value = std::move(value)](const OperatorCall::StandIns& /*stand_ins*/) { return value; };
}

}  // namespace

OperatorCall::OperatorCall(const Descriptor& descriptor)
    : op_(descriptor.name), key_(descriptor.name) {
  for (const Descriptor::Parameter& each : descriptor.parameters()) names_.push_back(each.name);
  for (const Descriptor::Field& each : descriptor.fields()) names_.push_back(each.name);
}

Maker<std::optional<Tensor>> OperatorCall::add_tensor(const std::string& name,
                                                      const TegulaTensor* tensor) {
  if (tensor == nullptr) return constant(std::optional<Tensor>());
  const ir::ArrayView& view = views_.emplace_back(view_of(tensor, name));
  view_names_.push_back(name);
  key_ += text(' ', name);
  if (view.device != views_[0].device) {
    fail(ErrorKind::Value, name, " is on ", view.device, ", but ", view_names_[0], " is on ",
         views_[0].device);
  }
  return [at = views_.size() - 1](const StandIns& stand_ins) { return stand_ins.tensors[at]; };
}

Maker<nn::Quantizer> OperatorCall::add_quantizer(const std::string& name,
                                                 const TegulaQuantizer* quantizer) {
  const int32_t mode = required(quantizer, name).mode;
  const bool is_dynamic = mode == TEGULA_QUANT_DYNAMIC;
  if (!is_dynamic && mode != TEGULA_QUANT_DIVIDE && mode != TEGULA_QUANT_MULTIPLY)
    fail(ErrorKind::Value, name, " has the unknown mode ", mode);
  if (is_dynamic && quantizer->zero_point != nullptr)
    fail(ErrorKind::Value, name, " is dynamic, so its zero_point must be null");
  if (!is_dynamic) required(quantizer->scale, name + ".scale");
  const DType dtype = dtype_of(quantizer->dtype, name);
  key_ += text(' ', name, ' ', mode, ' ', dtype);
  const auto scale = add_tensor(name + ".scale", quantizer->scale);
  const auto zero_point = add_tensor(name + ".zero_point", quantizer->zero_point);
  return [=](const StandIns& stand_ins) -> nn::Quantizer {
    if (is_dynamic) return nn::Dynamic{scale(stand_ins), dtype};
    return nn::Static{*scale(stand_ins), zero_point(stand_ins), mode == TEGULA_QUANT_DIVIDE, dtype};
  };
}

std::optional<std::vector<int64_t>> OperatorCall::add_list(Integers list) {
  const std::string name = next_name();
  if (list.count > ir::kMaxRank)
    fail(ErrorKind::Value, name, " has ", list.count, " items; the limit is ", ir::kMaxRank);
  if (list.count > 0) required(list.values, name + "_values");
  if (list.values == nullptr) return std::nullopt;
  std::vector<int64_t> values(list.values, list.values + list.count);
  key_ += text(" [", join(values), "]");
  return values;
}

Maker<Operand> OperatorCall::add(As<Operand> /*tag*/, const TegulaTensor* tensor) {
  const std::string name = next_name();
  return [present = add_tensor(name, &required(tensor, name))](const StandIns& stand_ins) {
    return *present(stand_ins);
  };
}

Maker<std::optional<Tensor>> OperatorCall::add(As<std::optional<Tensor>> /*tag*/,
                                               const TegulaTensor* tensor) {
  return add_tensor(next_name(), tensor);
}

Maker<Scalar> OperatorCall::add(As<Scalar> /*tag*/, double value) {
  next_name();
  scalars_.push_back(std::bit_cast<int64_t>(value));
  return [at = scalars_.size() - 1](const StandIns& stand_ins) { return stand_ins.scalars[at]; };
}

Maker<int64_t> OperatorCall::add(As<int64_t> /*tag*/, int64_t value) {
  key_ += text(' ', next_name(), '=', value);
  return constant(value);
}

Maker<std::optional<Scalar>> OperatorCall::add(As<std::optional<Scalar>> /*tag*/,
                                               const double* value) {
  if (value != nullptr) return add(As<Scalar>(), *value);
  key_ += text(" no ", next_name());
  return constant(std::optional<Scalar>());
}

Maker<std::optional<int64_t>> OperatorCall::add(As<std::optional<int64_t>> /*tag*/,
                                                const int64_t* value) {
  if (value != nullptr) return add(As<int64_t>(), *value);
  next_name();
  return constant(std::optional<int64_t>());
}

Maker<nn::Reduction> OperatorCall::add(As<nn::Reduction> /*tag*/, int32_t code) {
  const std::string name = next_name();
  key_ += text(' ', name, '=', code);
  switch (code) {
    case TEGULA_REDUCTION_MEAN: return constant(nn::Reduction::Mean);
    case TEGULA_REDUCTION_SUM: return constant(nn::Reduction::Sum);
    case TEGULA_REDUCTION_NONE: return constant(nn::Reduction::None);
    default: fail(ErrorKind::Value, name, " has the unknown value ", code);
  }
}

Maker<bool> OperatorCall::add(As<bool> /*tag*/, bool value) {
  key_ += text(' ', next_name(), '=', value);
  return constant(value);
}

Maker<OptionalSizes> OperatorCall::add(As<OptionalSizes> /*tag*/, Integers list) {
  const std::optional<std::vector<int64_t>> sizes = add_list(list);
  return constant(sizes ? OptionalSizes(Sizes(sizes->begin(), sizes->end())) : std::nullopt);
}

Maker<Dims> OperatorCall::add(As<Dims> /*tag*/, Integers list) {
  const std::optional<std::vector<int64_t>> dims = add_list(list);
  return constant(dims ? Dims(*dims) : Dims());
}

Maker<OptionalDType> OperatorCall::add(As<OptionalDType> /*tag*/, const TegulaDataType* type) {
  const std::string name = next_name();
  if (type == nullptr) return constant(OptionalDType());
  const DType dtype = dtype_of(*type, name);
  key_ += text(' ', dtype);
  return constant(OptionalDType(dtype));
}

Maker<nn::Quantizers> OperatorCall::add(As<nn::Quantizers> /*tag*/, QuantizerPair quantizers) {
  const std::string name = next_name();
  std::vector makers = {add_quantizer(name + "1", quantizers.first)};
  if (quantizers.second != nullptr) makers.push_back(add_quantizer(name + "2", quantizers.second));
  return [makers](const StandIns& stand_ins) {
    nn::Quantizers made;
    for (const Maker<nn::Quantizer>& maker : makers) made.push_back(maker(stand_ins));
    return made;
  };
}

Maker<std::optional<nn::Static>> OperatorCall::add(As<std::optional<nn::Static>> /*tag*/,
                                                   const TegulaQuantizer* quantizer) {
  const std::string name = next_name();
  if (quantizer == nullptr) return constant(std::optional<nn::Static>());
  if (quantizer->mode == TEGULA_QUANT_DYNAMIC) fail(ErrorKind::Type, name, " must be static");
  return [maker = add_quantizer(name, quantizer)](const StandIns& stand_ins) {
    return std::get<nn::Static>(maker(stand_ins));
  };
}

std::unique_ptr<TegulaPlan> OperatorCall::plan(
    std::initializer_list<const TegulaTensor*> results,
    const std::function<void(const StandIns&, const nn::Outputs&)>& body) {
  std::map<std::string, Maker<std::optional<Tensor>>> destinations;
  for (const TegulaTensor* result : results) {
    const std::string field = next_name();
    if (result != nullptr) destinations[field] = add_tensor(field, result);
  }
  if (destinations.empty()) fail(ErrorKind::Value, "all the results are null");

  const auto tracer = [&](const std::vector<Tensor>& tensors, const std::vector<Scalar>& scalars) {
    // Errors name the operator, but no line: the caller's is not known.
    const OpScope scope({std::string(op_), "", 0});
    const StandIns stand_ins{tensors, scalars};
    nn::Outputs outputs{.fields = std::vector<std::string>()};
    for (const auto& [field, maker] : destinations) outputs.out.emplace(field, *maker(stand_ins));
    body(stand_ins, outputs);
    return Dispatcher::Returned{};
  };
  const std::shared_ptr<Dispatcher> dispatcher = dispatcher_for(key_);
  const ir::Arguments arguments{views_, scalars_};
  Symbols symbols;
  Dispatcher::EntryRef entry = dispatcher->find(arguments, symbols);
  if (entry == nullptr) {
    entry = dispatcher->trace(arguments, std::vector(scalars_.size(), ir::ScalarKind::Real), tracer,
                              symbols);
  }
  return std::make_unique<TegulaPlan>(entry->variant, views_, std::move(view_names_),
                                      symbols.span());
}

}  // namespace tegula::capi
