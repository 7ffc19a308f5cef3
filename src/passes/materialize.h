// Decides which values are stored, and which are recomputed wherever they are used.
//
//   %0 = exp b0[a0, a1]                      b2[a0, a1] = exp b0[a0, a1]
//   %1 = reduce add %0                ->     b3[a0] = reduce add b2[a0, a1]
//   b1[a0, a1] = divide %0, %1[a0]           b1[a0, a1] = divide b2[a0, a1], b3[a0]
//
// Guarantees: the block is a list of statements (see statement.h), regions, Binds, Requires, Prints
// and Barriers; the bodies of regions are not touched. Whatever mixes elements goes straight to a
// Store; a value is stored before any write that could change what it read; no Store reads its own
// buffer at another index; a Bind takes a Load, and a Print takes Loads of whole new buffers.
#pragma once

#include <set>

#include "passes/cost_model.h"

namespace tegula::passes {

struct Storage {
  ir::Buffer::Kind kind;
  StoragePrices prices;
  /// See MatmulRules.
  bool sums_anywhere = false;
  /// No other block uses its buffers.
  bool is_whole_program = false;
};

/// Adds the rewritten `block` to `builder`.
void materialize(ir::Builder& builder, const ir::Block& block, const Storage& storage,
                 CostModel& model, const std::set<ir::Value>& always_stored = {});

}  // namespace tegula::passes
