// Which accesses of a pack can be a few wide ones. The elements that a pack reaches must lie within
// one short aligned window of memory, at places that are the same for every pack: in order, in
// reverse, every other one, or each several times, as those of packed weights do.
#pragma once

#include "cuda/kernel_context.h"

namespace tegula::cuda {

struct Window {
  /// In elements; a power of two.
  int size;
  /// For each point of the pack, its element.
  std::vector<int64_t> places;
  /// Whether the access's conditions hold for all of a pack or for none.
  bool is_all_or_none;
};

/// A sweep's dim `axis`, cut into packs of `size`.
class Packs {
 public:
  Packs(KernelContext& context, const ir::Node& sweep, int axis, int size);

  /// `e` with that coordinate as two more axes: the number of the pack, and the `place()` in it.
  ir::Expr by_packs(const ir::Expr& e) const;
  /// The same, with the quotients settled that no pack straddles at the traced sizes. `needs` gets
  /// the conditions for that.
  ir::Expr settled(const ir::Expr& e, std::vector<ir::Expr>& needs) const;
  /// The same for whether `condition >= 0` changes only between packs.
  bool is_all_or_none(const ir::Expr& condition, std::vector<ir::Expr>& needs) const;
  const ir::Expr& place() const { return place_; }
  int number_axis() const { return static_cast<int>(sweep_.shape.size()); }

  /// For an access whose indices, if any, are the same throughout a pack. Notes in the context what
  /// the window needs.
  std::optional<Window> window_of(const ir::Node& access);

 private:
  /// Whether a window that is longer than what the access reaches still lies within its row.
  bool stays_in_row(const ir::Node& access, int64_t first_place, int size) const;

  KernelContext& c_;
  const ir::Node& sweep_;
  int axis_, size_;
  ir::Expr place_;
};

}  // namespace tegula::cuda
