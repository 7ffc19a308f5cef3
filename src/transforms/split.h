// Parts a function and its gradients into two programs, for a caller that runs the second later.
#pragma once

#include "transforms/recording.h"

namespace tegula::transforms {

struct SplitOptions {
  /// By argument.
  std::vector<bool> needs_gradient;
  /// Whether the caller would notice a change to an argument or a result before the backward. If
  /// not, the backward gets copies.
  bool notices_changes;
  /// Whether a gradient that cannot be derived is an error only once the backward needs it.
  bool refuses_late;
  /// As for a Tape.
  std::function<bool()> is_paused;
};

/// A place counts through the arguments, and then through the outputs.
struct Split {
  /// New tensors: the results, what the written arguments come to hold, and what is saved.
  Tensors outputs;
  /// The places of the function's results.
  std::vector<size_t> results;
  /// The program leaves each argument as it is. For each that the function writes: its place, that
  /// of its new elements, and whether gradients follow the write.
  std::vector<std::tuple<size_t, size_t, bool>> writes;
  /// The places of the outputs that have gradients. Those of saved values serve second derivatives.
  std::vector<size_t> differentiable;
  std::vector<size_t> saved;
  /// It takes the saved tensors, and then a cotangent for each differentiable output. It gives the
  /// gradient of each argument.
  std::shared_ptr<const Recording> backward;
};

/// Traces the forward into the current trace.
Split split(const TensorFunction& function, const Tensors& arguments, const SplitOptions& options);

}  // namespace tegula::transforms
