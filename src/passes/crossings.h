// The accesses of a tile that are contiguous along another dim than the tile is worked on.
//
// Passing those through local memory lets both sides of main memory be contiguous. Reached in
// place, their rows would often lie a power of two apart and evict each other from the cache.
#pragma once

#include <set>

#include "passes/statement.h"

namespace tegula::passes {

struct Crossings {
  std::set<ir::Value> loads = {};
  std::set<const ir::Node*> stores = {};
  /// The dim that the tile is worked on along, counted back from the last.
  int working_dim = 0;
  /// The tile is one load and its store, which cross. It needs no staging.
  bool is_plain_copy = false;

  /// Those loads, and what those stores take.
  std::set<ir::Value> staged_values() const;
};

/// The loads across the rows of a small tile that only maps elements and stores along its rows.
Crossings crossing_loads(const ir::Program& program, const ir::Block& block);

/// For a target that transposes fast: loads and stores, in a tile of any size. One that reduces is
/// worked on along its rows, and any other along the dim that leaves least to transpose.
Crossings crossing_accesses(const ir::Program& program, const ir::Block& block);

/// The last dim along which `access` steps by one element.
std::optional<int> contiguous_dim(const ir::Program& program, const Access& access);

}  // namespace tegula::passes
