// When a matmul's operands are staged in shared memory. A plain copy from device memory runs
// asynchronously, and ahead of its Loop's iteration where that is safe and there is room.
#pragma once

#include "cuda/local_memory.h"

namespace tegula::cuda {

/// The rows of a copy are those of the tile in shared memory.
struct TileCopy {
  int source, tile;
  ir::Expr start, row_stride, column_stride;
  ir::Expr rows, columns;
  int64_t pitch;
};

struct Prefetch {
  const ir::Node* sweep;
  /// What the Whens and Requires before it in its Loop demand. Without that it may not be safe.
  std::vector<ir::Expr> conditions;
  /// Where the tile's other stages start in shared memory.
  int64_t other_stages = 0;
};

struct Pipeline {
  /// These stage the same in every iteration, so they run once, before the first.
  std::vector<Prefetch> fixed;
  /// These copies run `stages - 1` iterations ahead.
  std::vector<Prefetch> streamed;
  int stages = 1;
};

struct Copies {
  /// By Sweep.
  std::map<const ir::Node*, TileCopy> tiles;
  /// By Loop.
  std::map<const ir::Node*, Pipeline> pipelines;
  /// The sweeps that a pipeline has taken from their place.
  std::set<const ir::Node*> prefetched;
};

/// Takes the shared memory for the stages from `memory`.
Copies plan_copies(const ir::Program& program, const ir::Block& body, const Uses& uses,
                   int architecture, LocalMemory& memory);

}  // namespace tegula::cuda
