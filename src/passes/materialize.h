// Decides which values are stored, and which are recomputed wherever they are used.
//
// Guarantees: the block is a list of statements (see statement.h), regions, Binds, Requires, Prints
// and Barriers; the bodies of regions are not touched. Whatever mixes elements goes straight to a
// Store; a value is stored before any write that could change what it read; no Store reads its own
// buffer at another index; a Bind takes a Load, and a Print takes Loads of whole new buffers.
#pragma once

#include <set>

#include "ir/builder.h"

namespace tegula::passes {

struct StoragePolicy {
  ir::Buffer::Kind kind;
  /// A value that would be computed more than once is stored if it costs more than this.
  int shared_cost;
  /// The same for one that is broadcast and owes nothing to a reduction, such as `exp(weight)`.
  int broadcast_cost;
  /// The same for one that is broadcast and comes from a reduction, such as a row's `rsqrt(mean)`.
  int row_value_cost;
};

/// Adds the rewritten `block` to `builder`.
void materialize(ir::Builder& builder, const ir::Block& block, const StoragePolicy& policy,
                 const std::set<ir::Value>& always_stored = {});

/// An extent that holds `extent` in every iteration of the loops around it.
ir::Expr capacity_of(const ir::Expr& extent);
ir::Shape capacity_of(const ir::Shape& shape);

/// `max(e, 1)` as one atom, so that a size which the host works out is one name in every index.
ir::Expr positive(const ir::Expr& e);

}  // namespace tegula::passes
