// The public functions of differentiation.
#include <algorithm>

#include "transforms/recording.h"
#include "transforms/reverse.h"

namespace tegula {

using namespace ops;
using transforms::cotangent_for;
using transforms::is_written;

namespace {

Tensor tensor_like(Value value, const TensorState& model) {
  return make_tensor(builder().cast(value, model.dtype), model.shape);
}

std::shared_ptr<const TensorState> shadow_for(const TensorState& tensor) {
  const Storage& storage = *tensor.storage;
  const Shape shape = storage.buffer >= 0 ? builder().program().buffers[storage.buffer].shape
                                          : storage.value->shape;
  return std::make_shared<const TensorState>(
      make_tensor(builder().constant(tensor.dtype, shape, 0), shape).state());
}

/// What the forward of a rule has written to a stand-in for `old`.
Tensor without_rule(const Tensor& stand_in, Value old) {
  const Rule refuses = {[](const Pull&) -> Values {
    reject(ErrorKind::Derivative,
           "a function with a rule writes to an argument that needs a gradient, and the rule does "
           "not cover that. Return the new value");
  }};
  const TensorState state = traced(stand_in);
  return make_tensor(with_rule({read(state)}, {refuses, {old}})[0], state.shape);
}

/// The line to blame. Nothing may hold it as the current op while the user's function runs.
ir::Origin origin_for(std::string_view op, Location where) {
  const OpScope scope(op, where);
  return *OpScope::origin();
}

/// Asks a user's rule. `models` has the inputs and then the results, and `values` their elements.
Values ask(const std::function<Gradients(const Backward&)>& backward,
           const std::vector<TensorState>& models, Values values,
           const std::vector<size_t>& differentiable, const Pull& asked) {
  const size_t count = asked.inputs.size();
  Backward given{{}, {}, Gradients(models.size() - count), asked.wanted};
  for (size_t k = 0; k < differentiable.size(); ++k) {
    const size_t result = differentiable[k];
    values[count + result] = asked.outputs[k];
    if (asked.cotangents[k] != nullptr)
      given.cotangents[result] = tensor_like(asked.cotangents[k], models[count + result]);
  }
  for (size_t k = 0; k < models.size(); ++k)
    (k < count ? given.inputs : given.results).push_back(tensor_like(values[k], models[k]));
  const Gradients gradients = backward(given);
  const OpScope scope(*asked.outputs[0]->origin);
  if (gradients.size() != count)
    reject(ErrorKind::Value, "the rule gave ", gradients.size(), " gradients for ", count,
           " inputs");
  Values pulled(count);
  for (size_t k = 0; k < count; ++k) {
    if (!asked.wanted[k] || !gradients[k]) continue;
    Tensor gradient = *gradients[k];
    // As in PyTorch, one that the input broadcasts to is summed.
    const int rank = models[k].rank();
    while (gradient.ndim() > rank) gradient = sum(gradient, 0);
    for (int dim = 0; dim < rank && gradient.ndim() == rank; ++dim) {
      if (trace().example(models[k].shape[dim]) == 1 &&
          trace().example(gradient.state().shape[dim]) != 1)
        gradient = sum(gradient, dim, true);
    }
    pulled[k] = cotangent_for(values[k], gradient, text("the rule's gradient of input ", k));
  }
  return pulled;
}

}  // namespace

Vjp transforms::vjp(const TensorFunction& function, const Tensors& primals,
                    std::function<bool()> is_paused) {
  const auto forward = std::make_shared<const Forward>(function, primals, std::move(is_paused));
  for (const Tensor& stand_in : forward->stand_ins) {
    if (!is_written(stand_in)) continue;
    fail(
        ErrorKind::Derivative,
        stand_in.state().storage->last_write->origin->describe(
            "this writes to an argument that the function is differentiated by. Write to a clone"));
  }
  const auto pullback = [forward, scope = trace().scope()](const Gradients& cotangents) {
    if (!Trace::is_active() || trace().scope() != scope)
      reject(ErrorKind::Trace, "a pullback works only in the function, or the body, that made it");
    if (cotangents.size() != forward->outputs.size()) {
      reject(ErrorKind::Value, "needs a cotangent for each of the ", forward->outputs.size(),
             " results, got ", cotangents.size());
    }
    Seeds seeds;
    for (size_t k = 0; k < cotangents.size(); ++k) {
      const Value output = forward->outputs[k];
      if (cotangents[k] && is_float(output->dtype))
        seeds.emplace_back(output, cotangent_for(output, *cotangents[k], text("cotangent ", k)));
    }
    const Derivation derivation = derive(*forward, seeds);
    derivation.require_complete();
    Tensors gradients;
    for (const Value g : derivation.gradients) {
      const TensorState& model = forward->stand_ins[gradients.size()].state();
      const Value filled = g != nullptr ? g : builder().constant(model.dtype, model.valid(), 0);
      gradients.push_back(
          tensor_like(tape().is_paused() ? without_gradient(filled) : filled, model));
    }
    return gradients;
  };
  return {forward->results, pullback};
}

Vjp vjp(const TensorFunction& function, const Tensors& primals, Location where) {
  if (!Trace::is_active()) {
    fail(ErrorKind::Trace,
         origin_for("vjp", where).describe("works only inside a jit function, with its pullback"));
  }
  return transforms::vjp(function, primals, {});
}

Tensors grad(const std::function<Tensor(const Tensors&)>& function, const Tensors& primals,
             Location where) {
  const auto body = [&] {
    const auto [results, pullback] =
        vjp([&](const Tensors& inputs) { return Tensors{function(inputs)}; }, primals);
    const TensorState result = traced(results[0]);
    if (result.rank() != 0 || !is_float(result.dtype)) {
      fail(ErrorKind::Value,
           origin_for("grad", where)
               .describe(text("the function must give a 0-d float, got ", describe(result))));
    }
    return pullback({ones_like(results[0])});
  };
  return Trace::is_active() ? body() : record("grad", where, body);
}

Tensor stop_gradient(In x) {
  return record("stop_gradient", x.where(), [&] {
    const TensorState source = traced(x);
    TensorState view = make_view(source, IndexMap::identity(source.valid()), source.shape).state();
    view.is_detached = true;
    view.shadow = tape().is_on() && is_float(view.dtype) ? shadow_for(source) : nullptr;
    return Tensor(std::make_shared<const TensorState>(std::move(view)));
  });
}

Tensors custom_vjp(const TensorFunction& forward,
                   const std::function<Gradients(const Backward&)>& backward, const Tensors& inputs,
                   const std::vector<size_t>& constant_results, Location where) {
  if (!Trace::is_active() || !tape().is_on()) return forward(inputs);
  const ir::Origin origin = origin_for("custom_vjp", where);
  RuleUse use;
  Tensors stand_ins;
  std::vector<TensorState> models;
  for (const Tensor& input : inputs) {
    const OpScope scope(origin);
    models.push_back(traced(input));
    use.inputs.push_back(mark(read(models.back())));
    stand_ins.push_back(make_tensor(use.inputs.back(), models.back().shape));
  }
  use.start = builder().program().arena->next_id;
  Tensors results = forward(stand_ins);

  const OpScope scope(origin);
  Values values = use.inputs, outputs;
  std::vector<size_t> differentiable;
  for (size_t k = 0; k < results.size(); ++k) {
    models.push_back(traced(results[k]));
    values.push_back(read(models.back()));
    if (!is_float(models.back().dtype) || std::ranges::count(constant_results, k) > 0) continue;
    differentiable.push_back(k);
    outputs.push_back(values.back());
  }
  // The backward may use a constant result, and a second derivative cannot pass through that.
  Values offered = values;
  for (const size_t k : constant_results) {
    Value& result = offered.at(inputs.size() + k);
    if (is_float(result->dtype)) result = with_rule({result}, {{{}, false}, use.inputs})[0];
  }
  use.rule = {
      [=](const Pull& asked) { return ask(backward, models, offered, differentiable, asked); },
      /*is_portable=*/false};
  outputs = with_rule(outputs, std::move(use));
  for (size_t k = 0, next = 0; k < results.size(); ++k) {
    const bool has_rule = next < outputs.size() && differentiable[next] == k;
    results[k] =
        transforms::Form(models[inputs.size() + k])
            .filled(has_rule ? outputs[next++] : without_gradient(values[inputs.size() + k]));
  }
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (is_written(stand_ins[k])) copy_(inputs[k], without_rule(stand_ins[k], values[k]));
  }
  return results;
}

}  // namespace tegula
