// Prints a reduction of a few columns that have nothing between their rows. The rows of all the
// tree's lanes are then one long row, which fills its vectors however few the columns are.
#pragma once

#include "cpu/loop_printer.h"
#include "cpu/totals.h"

namespace tegula::cpu {

class DenseColumns {
 public:
  /// `pieces` has the quotients that find a row, where several dims are reduced.
  DenseColumns(Context& context, const ir::Node& sweep, Knowledge pieces, const Totals& totals,
               NodePrinter& nodes);

  /// Whether the rows from `first` to `end` lie so. It is 0 unless they do at the usual sizes.
  ir::Expr condition(const ir::Expr& first, const ir::Expr& end) const;
  /// Leaves their totals in `dense#`, for the present point of the other kept dims.
  void add_rows(const ir::Expr& first, const ir::Expr& end);

 private:
  /// Gives the vectors that `turns` takes to the tree's lanes at `place`.
  void in_band(const std::function<void()>& turns);
  void add_vector(const VectorAccess& access);
  void prefetch();

  Context& c_;
  const ir::Node& sweep_;
  ir::Expr row_, column_, width_;
  Knowledge pieces_;
  SweepBody body_;
  const Totals& totals_;
  NodePrinter& nodes_;
};

}  // namespace tegula::cpu
