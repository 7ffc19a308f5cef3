// The part of layout that all targets share: from a tile's values to loop nests.
//
//   %0: [64, 70] = exp b0[...]           sweep [64, 70] with lanes along dim 1:
//   %1: [64] = reduce add %0               b2[a0, a1] = exp b0[...]
//   b1[...] = divide %0, %1[a0]    ->      b3[a0] = reduce add b2[a0, a1]
//                                        sweep [64, 70] with lanes along dim 1:
//                                          b1[...] = divide b2[a0, a1], b3[a0]
//
// Needs: the body of a Parallel, from tile.
// Guarantees: the result holds only Sweeps, Binds and Prints (each after its Loads), Requires, and
// Loops and Whens around those. A Matmul, a Scan or a Sort is a Sweep of its own, over its result;
// see stage_matmuls.h and stage_rows.h. Any other Sweep is a list of statements over one domain,
// with no Reindex, that may run together point by point. Its vector axis, the dim that neighbouring
// lanes or threads run along, is the last or, in a sweep that reduces, may be the one before. What
// a later sweep needs is kept in a Local buffer or recomputed, as `prices` say.
#pragma once

#include "passes/extents.h"
#include "passes/materialize.h"
#include "passes/stage_matmuls.h"
#include "passes/statement.h"

namespace tegula::passes {

using Sweep = std::vector<Statement>;

bool reduces(const Sweep& sweep);

struct SweepRules {
  /// What `dim` would cost as the vector axis of a sweep, whose accesses have `strides` along it.
  /// The sweep has that many `runs` of that `extent`.
  double (*cost_along)(const Sweep& sweep, size_t dim, double runs, double extent,
                       std::span<const Stride> strides, const Target& target);
  /// Added to each row of a tile that is staged in local memory to be transposed. With
  /// `copies_transpose`, a row that is shorter than this stays as it is.
  int64_t staging_padding = 0;
  MatmulRules matmul = {};
  /// Sweeps keep their dims in order and apart, and drop only those of extent 1.
  bool keeps_dims = false;
  /// A copy to or from a staged tile transposes it, as a sweep of its own whose last two dims are
  /// the contiguous ones of its Load and of its Store. Otherwise a tile is staged as it lies.
  bool copies_transpose = false;
  /// The most elements of a tile that is staged as it lies.
  int64_t largest_staged = 0;
  /// See stage_rows.h.
  bool takes_any_matrix = false;
  /// A reduction gets a sweep of its own where `cost_along` finds that much cheaper.
  bool parts_sweeps = false;
  /// Whether too few threads could share this Reduce for it to compute its operand too. That then
  /// gets a sweep of its own.
  bool (*is_narrow)(const ir::Node& reduce) = nullptr;
  /// Rows whose constant length is no multiple of this run on into each other where the data do.
  /// What is broadcast is then found by division.
  int64_t row_multiple = 1;
};

/// The body of `kernel`, as its schedule says.
ir::Block make_sweeps(ir::Builder& builder, const ir::Node& kernel, const StoragePrices& prices,
                      const SweepRules& rules, CostModel& model);

/// The Matmul of a Sweep that is one, else null.
ir::Value matmul_in(const ir::Node& sweep);
/// The same for a Scan or a Sort.
ir::Value row_routine_in(const ir::Node& sweep);

/// The Local buffers that `block` uses, in order of first use.
std::vector<int> locals_in(const ir::Program& program, const ir::Block& block);
/// The bytes of a Local buffer, rounded up so that the next one is aligned.
ir::Expr local_bytes(const ir::Buffer& buffer);
/// The same for all that `sweeps` use.
ir::Expr local_bytes(const ir::Program& program, const ir::Block& sweeps);

/// `program`, with the body of each Parallel replaced by what `lay_out` makes of it, and each
/// Local buffer large enough for every iteration.
ir::Program rewrite_kernels(
    const ir::Program& program,
    const std::function<ir::Block(ir::Builder&, const ir::Node& kernel)>& lay_out);

}  // namespace tegula::passes
