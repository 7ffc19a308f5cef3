// Reverse-mode differentiation of a stretch of the trace. The gradients are added to the same
// trace, as nodes like any other.
#pragma once

#include "tegula/gradients.h"
#include "transforms/activity.h"

namespace tegula::transforms {

/// A function that has been traced on marked primals.
struct Forward {
  /// `is_paused` is as for a Tape. The function gets stand-ins, which do not share the primals'
  /// memory.
  Forward(const TensorFunction& function, const Tensors& primals,
          std::function<bool()> is_paused = {});

  Values marks;
  Tensors stand_ins;
  Tensors results;
  /// The elements of the results.
  Values outputs;
  int first_id;
  ir::Block nodes;
  std::shared_ptr<const Activity> activity;
};

inline bool is_written(const Tensor& stand_in) {
  return stand_in.state().storage->last_write != nullptr;
}

/// A cotangent that can go no further, and the error that says why.
struct Refusal {
  Value cotangent;
  std::string message;
};

struct Derivation {
  /// For each mark, in the compute dtype. Null stands for zeros.
  Values gradients;
  /// The nodes that are cotangents, and so are zero if all the seeds behind them are.
  std::unordered_set<Value> linear;
  std::vector<Refusal> refusals;

  void require_complete() const;
};

/// Each is a value of the forward and its cotangent.
using Seeds = std::vector<std::pair<Value, Value>>;
Derivation derive(const Forward& forward, const Seeds& seeds);

/// As the public function, with a pause.
Vjp vjp(const TensorFunction& function, const Tensors& primals, std::function<bool()> is_paused);

/// The elements of `given`, in the compute dtype, once it is seen to fit `value`.
Value cotangent_for(Value value, const Tensor& given, std::string_view what);

}  // namespace tegula::transforms
