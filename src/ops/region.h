// Recording `parallel`, `loop` and `when`.
//
// A body that repeats is traced twice, and the two traces must be equal. That shows that the body
// keeps no state in the host language, which the compiled loop could not follow.
#pragma once

#include "ops/trace.h"

namespace tegula {

class Region {
 public:
  // These three take their origin from the current OpScope.
  static Region parallel(const Sizes& sizes, const Sizes& steps);
  static Region loop(const Scalar& start, const Scalar& stop, const Scalar& step);
  static Region when(const Operand& condition);
  /// For a loop around a whole function of the user's, which would run only once anyway.
  void trace_once() {
    is_traced_once_ = true;
    model_.is_tile_code = model_.outer->is_tile_code;
  }

  /// Ends the trace of the body that is under way, if any. Says whether another has begun; if not,
  /// the region is in the program.
  bool next();
  /// The loop variables, for the trace under way.
  Sizes indices() const;

 private:
  explicit Region(ir::Op op);
  void add_dim(const ir::Expr& start, const ir::Expr& step, const ir::Expr& count);
  void require_equal(const ir::Block& first, const ir::Block& second) const;

  std::shared_ptr<Trace> trace_;
  ir::Node node_;
  std::vector<ir::Expr> indices_;
  /// What each trace of the body starts from.
  Scope model_;
  Trace::EqualSizes equal_sizes_;
  std::shared_ptr<Scope> scope_;
  std::vector<ir::Block> bodies_;
  bool is_traced_once_ = false;
};

}  // namespace tegula
