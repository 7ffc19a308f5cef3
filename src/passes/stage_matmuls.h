// The step of layout that fits each Matmul of a kernel to what the target multiplies at once.
//
// Needs: a block that `materialize` gave, in which each Matmul goes straight to a buffer.
// Guarantees: a Matmul that is batched or too large has become Loops over blocks, in order of K,
// whose bodies must be laid out in their turn. Any other is 2-D, takes two operands that the target
// can read in place, and starts from zero or from the very place that it is stored to.
#pragma once

#include <set>

#include "ir/builder.h"

namespace tegula::passes {

struct MatmulRules {
  /// The largest [M, N, K] to multiply at once, given the most that these can be. An extent that is
  /// returned as it came is not cut. `a` and `b` are the first matrices of the batch.
  std::function<ir::Shape(const ir::Program&, const ir::Shape& capacity, ir::Value a, ir::Value b)>
      block;
  /// Whether this value can be operand 0 or 1 as it is.
  std::function<bool(const ir::Program&, ir::Value source, int operand)> reads_in_place;
  /// May pad or transpose the row-major Local buffer that `source` is copied to otherwise.
  std::function<void(const ir::Program&, ir::Buffer&, ir::Value source, int operand)> arrange = {};
  /// Whether sums may add up in any memory whose rows are contiguous, and not only in local memory.
  bool sums_anywhere = false;
  /// Whether the start may be a Select between that place and zero, by a Mask that is the same
  /// throughout. The first block of K then needs no zeros written for it.
  bool resumes = false;
};

/// Adds the rewritten `block` to `builder`, and returns the Loops that it made. Within those,
/// `may_cut` must be false.
std::set<const ir::Node*> stage_matmuls(ir::Builder& builder, const ir::Block& block,
                                        const MatmulRules& rules, bool may_cut);

}  // namespace tegula::passes
