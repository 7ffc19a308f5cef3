// Runs a function for each slice of some tensors, as one program over the whole batch.
#pragma once

#include "ir/program.h"
#include "tegula/gradients.h"

namespace tegula::transforms {

struct Batched {
  /// Scalars are the same for every slice.
  std::vector<Operand> results;
  /// By result, whether it has the batch as a new first dim. The others do not depend on the slice.
  std::vector<bool> has_batch;
};

/// `dims` has, for each tensor, the dim to slice it along, or nothing to pass it whole. A function
/// with loops of its own is called in a loop. Its rules are not kept, so the results must not be
/// differentiated.
Batched for_each_slice(const std::function<std::vector<Operand>(const Tensors&)>& function,
                       const Tensors& tensors, const std::vector<OptionalDim>& dims,
                       const ir::Origin& origin);

}  // namespace tegula::transforms
