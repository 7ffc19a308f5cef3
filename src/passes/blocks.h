// Steps from which a target builds the blocks of its candidates.
#pragma once

#include "passes/kernel_facts.h"

namespace tegula::passes {

/// A tile's extent along each dim of a kernel's grid, starting from one row.
class Blocks {
 public:
  explicit Blocks(const KernelFacts& kernel) : kernel_(kernel), blocks_(kernel.rows.size(), 1) {}

  /// To at least `rows` along `dim`, or all of it.
  void widen(size_t dim, double rows);
  /// Until `flow` is contiguous for this many elements, or for as many as it can be. See Rates for
  /// `widest_source`.
  void lengthen_runs(const Flow& flow, double elements, double widest_source);
  /// From the last dim outwards, until the tile has about this many elements.
  void fill(double elements);
  /// The same, until a step of each recurrence has about this many.
  void fill_steps(double elements);

  ir::Shape shape() const { return {blocks_.begin(), blocks_.end()}; }

 private:
  double taken(size_t dim) const;
  void fill_rows(double rows);

  const KernelFacts& kernel_;
  std::vector<int64_t> blocks_;
};

/// The dim of the grid along which `flow` is contiguous, if it is not so within each row.
std::optional<size_t> contiguous_row_dim(const KernelFacts& kernel, const Flow& flow);

}  // namespace tegula::passes
