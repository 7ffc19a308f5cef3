// Chooses what a forward saves for its backward, which computes the rest again.
#pragma once

#include "transforms/activity.h"

namespace tegula::transforms {

enum class Whereabouts : uint8_t {
  Inside,    ///< saving it takes a new tensor
  Argument,  ///< these two are in memory anyway
  Result,
  Saved,    ///< already
  Nowhere,  ///< it may not be saved
};

struct Candidate {
  Whereabouts whereabouts;
  bool can_recompute;
};

/// Of `needed`, and of all that they come from, the values that take the least time to save and
/// to compute the others from, by the rates of the target. They are in the order of the trace.
Values values_to_save(const Values& needed, const std::function<Candidate(Value)>& describe);

/// What a copy of `node` needs: its operands, and the inputs of its rule.
Values prerequisites_of(const ir::Node& node);

}  // namespace tegula::transforms
