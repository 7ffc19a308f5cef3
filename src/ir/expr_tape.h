#pragma once

#include "ir/expr.h"

namespace tegula::ir {

/// Expressions as straight-line code, in which what they share is evaluated once. A run-time tile's
/// extent stands dozens of times in a launch's parameters, scratch and work.
class ExprTape {
 public:
  /// They hold no Axis.
  explicit ExprTape(std::span<const Expr> exprs);

  size_t size() const { return results_.size(); }
  /// Writes `size()` results, as `ir::evaluate` gives them.
  void evaluate(const int64_t* symbols, int64_t* results) const;

 private:
  class Writer;

  /// Makes the next value from the earlier ones `a` and `b`. Value 0 is 0.
  struct Instruction {
    enum class Kind { Symbol, Product, Sum, Atom };
    Kind kind;
    int a = 0;
    int b = 0;
    /// A Sum is `scale * a + b + offset`.
    int64_t scale = 0;
    int64_t offset = 0;
    AtomRef atom = {};
  };

  std::vector<Instruction> instructions_;
  std::vector<int> results_;
};

}  // namespace tegula::ir
