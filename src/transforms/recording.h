// A stretch of one trace, kept so that it can be added to others.
#pragma once

#include <map>

#include "transforms/reverse.h"

namespace tegula::transforms {

/// What a tensor has beside its elements.
struct Form {
  explicit Form(const TensorState& tensor);
  /// A new tensor of this form.
  Tensor filled(Value elements) const;

  ir::Shape shape;
  ir::DimOrder order;

  bool operator==(const Form&) const = default;
};

class Recording {
 public:
  /// What a tensor takes the place of: a value, or a whole buffer.
  struct Input {
    Value value;
    int buffer = -1;
    /// A cotangent may be left out.
    bool is_cotangent = false;
  };
  struct Output {
    /// Null if there is none.
    Value value;
    Form form;
  };
  /// An error, if any of some inputs is given.
  struct Objection {
    std::vector<size_t> inputs;
    std::string message;
  };
  struct Parts {
    /// In order. They use nothing else but the inputs.
    ir::Block nodes;
    std::vector<Input> inputs;
    std::vector<Output> outputs;
    std::vector<ir::Expr> guards = {};
    /// As in a Derivation.
    std::unordered_set<Value> linear = {};
    std::vector<Objection> objections = {};
  };

  /// The parts are of the current trace.
  explicit Recording(Parts parts);

  /// What a replay needs that it cannot read off its tensors, in terms of the recorded trace.
  Sizes numbers() const;
  /// Adds the nodes to the current trace, outside any kernel. An output that would be zeros for
  /// want of cotangents is left out.
  Gradients replay(const Gradients& tensors, const Sizes& numbers) const;

  /// At the user's asking. The checks of indices matter only with the results.
  bool checks_or_prints() const;
  /// Whether the two do the same, and blame the same lines.
  bool is_same_as(const Recording& other) const;

 private:
  class Replay;

  const ir::Shape& shape_of(const Input& input) const;
  void find_numbers();

  Parts parts_;
  std::shared_ptr<const ir::Arena> arena_;
  std::vector<ir::Buffer> buffers_;
  Trace::EqualSizes equal_sizes_;
  /// By mark. A rule that is not portable has lost its function.
  std::unordered_map<Value, ops::RuleUse> uses_;
  std::unordered_set<const ir::Node*> paused_writes_;
  RunningResults::Checks checks_;
  std::vector<ir::Expr> numbers_;
};

/// What a function did with some arguments.
struct Recorded {
  /// Its inputs are the arguments, and its outputs the results.
  std::shared_ptr<const Recording> recording;
  /// The positions of the arguments that it writes.
  std::vector<size_t> written;
};
/// Traces `function`, as all that the current trace does, on the tensors that stand for its arrays.
/// `is_paused` is as for a Tape.
Recorded record_function(const TensorFunction& function, const Tensors& arguments,
                         std::function<bool()> is_paused);

}  // namespace tegula::transforms
