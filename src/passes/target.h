#pragma once

#include "ir/program.h"

namespace tegula::passes {

/// What the shared passes need to know about the hardware.
struct Target {
  ir::ReductionTree tree;
  /// How many elements one parallel iteration should work on, where rows are shorter than this.
  int64_t tile_elements;
  /// The side of a tile whose loads and stores run along different dims.
  int64_t transpose_block;
  /// How many neighbouring columns one iteration reduces.
  int64_t column_block;
  /// With fewer iterations than this, a long reduction is cut into chunks to fill the machine.
  int64_t enough_iterations;
  /// A reduction known to be no longer than this is not worth a second kernel.
  int64_t short_reduction;
  /// With fewer rows, a column reduction reads them again sooner than keep partial totals beside
  /// the work on each row. No more than `tree.chunk`.
  int64_t least_accumulated_rows = 0;
  /// Whether a tile's extents may follow run-time sizes. They may not where it lives in registers.
  bool has_run_time_tiles = false;
  /// Whether an accumulating scatter is better shared out so that no two iterations meet.
  bool has_slow_atomics = false;
  /// The rows and columns that one iteration takes of a matmul. `sizes` are M, N, K and
  /// the number of matrices.
  ir::Shape (*matmul_tile)(const ir::Shape& sizes, DType operand);
};

}  // namespace tegula::passes
