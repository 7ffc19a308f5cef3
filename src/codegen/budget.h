// What all back ends allow the shared passes.
#pragma once

#include "passes/target.h"

namespace tegula::codegen {

/// To be worth compiling, a size class must save about `class_ns` in each call, and by
/// `class_ratio`.
constexpr passes::Budget budget_for(double class_ns, double class_ratio) {
  return {
      // A kernel of this size compiles in about a second.
      .largest_statement = 400,
      .largest_kernel = 800,
      .most_statements = 64,
      .deepest_division = 3,
      .recent_groups = 12,
      .longest_search = 256,
      // The model is no more exact than this.
      .tie = 1.06,
      // Each choice is made without the statements to come, which mostly gain from staying
      // together.
      .apart_ratio = 1.4,
      .class_ratio = class_ratio,
      .class_ns = class_ns,
      // Beyond all caches, and a size at which launches no longer show.
      .largest_elements = 1 << 25,
      .telling_elements = 1 << 17,
      .rows_per_core = 8,
  };
}

}  // namespace tegula::codegen
