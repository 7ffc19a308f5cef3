#pragma once

#include "ir/program.h"

namespace tegula::cpu {

/// The loops around a block of a kernel, for telling what its next run will touch. A thread takes
/// neighbouring iterations, so the kernel's own dims count as loops.
class LoopNest {
 public:
  /// Those around the body of `region`.
  LoopNest inside(const ir::Node& region) const;
  /// Whether `e` changes with the innermost loop.
  bool steps(const ir::Expr& e) const;
  /// A guess, good only for prefetching.
  ir::Expr in_next_run(const ir::Expr& e) const;

 private:
  struct Loop {
    ir::Expr counter;
    ir::Expr extent;
  };
  /// From the innermost outward.
  std::vector<Loop> loops_;
};

}  // namespace tegula::cpu
