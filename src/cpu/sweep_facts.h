// What the emitter asks about the sweeps that layout made.
#pragma once

#include <optional>

#include "ir/program.h"

namespace tegula::cpu {

/// Roughly the instructions that a Sweep takes for each vector; at least 1.
int vector_cost(const ir::Node& sweep);

/// The same, with each access at the cost of its form.
int vector_work(const ir::Program& program, const ir::Node& sweep, int lanes);

/// Whether a Sweep reduces, with a kept dim across the lanes.
bool reduces_columns(const ir::Node& sweep);

/// Whether no other iteration of the kernel can reach what an indexed Atomic updates.
bool is_private(const ir::Program& program, const ir::Node& parallel, const ir::Node& atomic);

/// A Sweep that only copies, and swaps its last two dims: the prelude's `copy_transposed`.
struct TransposedCopy {
  struct Side {
    int buffer;
    ir::Expr start;
    /// Along the one of those dims that is not contiguous.
    ir::Expr step;
  };
  Side in, out;
  /// Of `out`.
  ir::Expr rows, columns;
};
std::optional<TransposedCopy> transposed_copy(const ir::Program& program, const ir::Node& sweep);

/// The offset of a load or store of memory that is contiguous along the sweep's vector axis.
std::optional<ir::Expr> contiguous_offset(const ir::Program& program, const ir::Node& sweep,
                                          const ir::Node& node);

}  // namespace tegula::cpu
