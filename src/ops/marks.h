// What ops leave in a trace for the sake of gradients.
//
// A mark is a Reindex that changes nothing, but is a node of its own. It bounds a stretch of nodes
// that has a rule, or that no gradient enters. Marks are made only while something may be
// differentiated, and none outlives its trace.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/formula.h"

namespace tegula::ops {

using Values = std::vector<ir::Value>;

/// What a rule is asked. Cotangents, and the gradients that it gives, are in the compute dtype, and
/// null stands for zeros.
struct Pull {
  const Values& inputs;
  /// In a replay, those that it lacks are null.
  const Values& outputs;
  Values cotangents;
  std::vector<bool> wanted;
  /// Derives the gradients of `function` by the `wanted` floats among `at`.
  Values (*pull_back)(const std::function<Values(const Values&)>& function, const Values& at,
                      const std::vector<bool>& wanted, const Values& cotangents);
};

struct Rule {
  std::function<Values(const Pull&)> pull;
  /// It holds nothing of the trace, so it can serve in another.
  bool is_portable = true;
};

struct RuleUse {
  Rule rule;
  Values inputs;
  /// The marks.
  Values outputs = {};
  /// Of a user's rule: the id of the first node that its forward made.
  std::optional<int> start = {};

  ir::Value first_output() const;
};

class Tape {
 public:
  /// Turns marks on while it lives. No gradient enters what is read while `is_paused()`.
  class On {
   public:
    explicit On(std::function<bool()> is_paused = {});
    ~On();
    On(const On&) = delete;
    On& operator=(const On&) = delete;

   private:
    Tape& tape_;
    std::function<bool()> outer_pause_;
  };

  /// While it lives, gradients enter what is read, even in a pause.
  class Resumed {
   public:
    Resumed();
    ~Resumed();
    Resumed(const Resumed&) = delete;
    Resumed& operator=(const Resumed&) = delete;

   private:
    Tape& tape_;
    std::function<bool()> pause_;
  };

  bool is_on() const { return depth_ > 0; }
  bool is_paused() const { return is_paused_ && is_paused_(); }
  /// Null unless `node` is a mark with a rule.
  const RuleUse* use_of(const ir::Node* node) const;

  /// By mark.
  std::unordered_map<ir::Value, std::shared_ptr<const RuleUse>> uses;
  /// Effects that were traced for another program, and are no part of this one.
  std::unordered_set<const ir::Node*> discarded;
  /// As in PyTorch, gradients pass these as if they had not happened.
  std::unordered_set<const ir::Node*> paused_writes;

 private:
  int depth_ = 0;
  std::function<bool()> is_paused_;
};

/// Of the current trace.
Tape& tape();

inline bool is_mark(const ir::Node* node) { return node->op == ir::Op::Reindex && node->bits != 0; }
/// Gradients pass through it.
ir::Value mark(ir::Value value);

// These give their `outputs` or `y` as they are, unless the tape is on.

Values with_rule(Values outputs, RuleUse use);
/// Gives a gradient for each of the inputs `x`, or for the first few, from the cotangent `g` of
/// `y`.
using Slopes = std::function<std::vector<ir::Formula>(const ir::Formula& g, const ir::Formula& y,
                                                      const std::vector<ir::Formula>& x)>;
/// `slopes` must be portable. Floats must be of a compute dtype.
ir::Formula with_rule(const ir::Formula& y, const std::vector<ir::Formula>& x, Slopes slopes);
ir::Value without_gradient(ir::Value y);
/// `y`, whose cotangent goes to `twin`.
ir::Value with_gradient_of(ir::Value y, ir::Value twin);

/// `program` without the copies that only marks called for.
ir::Program drop_marked_copies(ir::Program program);

}  // namespace tegula::ops
