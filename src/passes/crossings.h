// The accesses of a tile that are contiguous along another dim than the tile is worked on.
//
// Passing those through local memory lets both sides of main memory be contiguous. Reached in
// place, their rows would often lie a power of two apart and evict each other from the cache.
#pragma once

#include <set>

#include "passes/direction.h"
#include "passes/target.h"

namespace tegula::passes {

/// What a schedule says about the dims of a tile's values.
struct TileDims {
  explicit TileDims(const ir::Schedule& schedule);

  /// The leading dim that must lie across the lanes.
  std::optional<int> lanes;
  /// Otherwise that is one of those from here on, in a value that has any.
  int first_free = 0;
  /// Values that are to be read along their last dim, however they lie.
  std::set<ir::Value> unflattened = {};
};

struct Crossings {
  std::set<ir::Value> loads = {};
  std::set<const ir::Node*> stores = {};
  /// The dim that the tile is worked on along. A negative one counts back from the end.
  int working_dim = -1;
  /// The tile is one load and its store, which cross. It needs no staging.
  bool is_plain_copy = false;

  /// The shapes that are worked on along another dim, since theirs is too short.
  std::vector<std::pair<ir::Shape, int>> exceptions = {};

  int working_dim_of(const ir::Shape& shape) const;
  /// Those loads, and what those stores take.
  std::set<ir::Value> staged_values() const;
};

/// The loads across the rows of a tile that only maps elements and stores along its rows. Their
/// sides are at least `shortest_side`, and they have at most `most_elements`.
Crossings crossing_loads(const ir::Program& program, const ir::Block& block, int64_t shortest_side,
                         int64_t most_elements);

/// Adds `block` to `builder`, with each load that is contiguous only along a part of its last dim
/// split into those parts, as a group norm's is on channels-last data. Returns the new loads, which
/// cross.
std::set<ir::Value> unflatten_loads(ir::Builder& builder, const ir::Block& block,
                                    const ir::Sizes& sizes, int64_t shortest_side);

/// Whether an access starts anew in short runs that do not divide a vector.
bool has_odd_runs(const Stride& stride, const Target& target);
/// Whether it does, and each run is one piece of memory.
bool has_odd_pieces(const Stride& stride, const Target& target);

/// As `unflatten_loads`, for the loads with such pieces along their last dim, as in a sum over the
/// batch and the positions of tiny images. Copied piece by piece, they become plain rows.
std::set<ir::Value> unflatten_pieces(ir::Builder& builder, const ir::Block& block,
                                     const ir::Sizes& sizes, const Target& target);

/// For a target that transposes fast: loads and stores, in a tile of any size. Where `dims` leaves
/// it open, a tile that reduces is worked on along its rows, and any other along its main
/// direction. `calls` are as a KernelNote has them.
Crossings crossing_accesses(const ir::Program& program, const ir::Block& block,
                            const TileDims& dims, std::span<const ir::Sizes> calls,
                            const Rates& rates);

}  // namespace tegula::passes
