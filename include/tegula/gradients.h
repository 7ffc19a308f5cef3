// Reverse-mode differentiation; docs/gradients.md gives its rules.
#pragma once

#include "tegula/ops.h"

namespace tegula {

using Tensors = std::vector<Tensor>;
/// An empty one stands for zeros.
using Gradients = std::vector<std::optional<Tensor>>;
using TensorFunction = std::function<Tensors(const Tensors&)>;

struct Vjp {
  Tensors results;
  /// From a cotangent for each result to the gradient of each primal.
  std::function<Tensors(const Gradients&)> pullback;
};
/// Calls `function` on `primals`. It works only inside a jit function.
Vjp vjp(const TensorFunction& function, const Tensors& primals, Location where = Location());

/// The gradient of the 0-d result of `function` by each of `primals`.
Tensors grad(const std::function<Tensor(const Tensors&)>& function, const Tensors& primals,
             Location where = Location());

/// `x`, but no gradient flows back through it. While tracing it is a view.
Tensor stop_gradient(In x);

/// What a rule of the user's own is given.
struct Backward {
  Tensors inputs;
  Tensors results;
  Gradients cotangents;
  /// By input. Any other gradient is ignored.
  std::vector<bool> wanted;
};
/// `forward(inputs)`, whose gradients `backward` gives, one for each input. The results that
/// `constant_results` lists have none.
Tensors custom_vjp(const TensorFunction& forward,
                   const std::function<Gradients(const Backward&)>& backward, const Tensors& inputs,
                   const std::vector<size_t>& constant_results = {}, Location where = Location());

}  // namespace tegula
