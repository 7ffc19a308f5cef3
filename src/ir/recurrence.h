// A user's combiner, as a Reduce or a Scan holds it in place of a primitive.
//
// The node has several operands of one shape, and a total for each of the first few. Those start as
// the first elements of a row, and each further element takes them through the steps. There is no
// tree: an op that wants one is several such nodes.
#pragma once

#include <vector>

#include "ir/primitive.h"

namespace tegula::ir {

struct Recurrence {
  /// An Elementwise node. Values are numbered: first the totals so far, then the newcomer of each
  /// operand, then the steps.
  struct Step {
    Primitive primitive;
    DType dtype;
    Rounding rounding;
    bool saturate;
    std::vector<int> operands;

    bool operator==(const Step&) const = default;
  };

  std::vector<Step> steps = {};
  /// For each total, the value that replaces it.
  std::vector<int> results = {};
  /// It runs from the end of a row to its start.
  bool is_reversed = false;

  bool operator==(const Recurrence&) const = default;
};

}  // namespace tegula::ir
