// Which elements of a buffer an index map reaches.
#pragma once

#include "ir/index_map.h"

namespace tegula::ops {

/// A box of elements, all of which are reached.
struct Footprint {
  ir::Shape first;
  ir::Shape count;
  /// No others are.
  bool is_whole = true;

  /// The map has no conditions.
  explicit Footprint(const ir::IndexMap& map);

  /// 1 if the boxes share an element, else 0.
  ir::Expr meets(const Footprint& other) const;
  /// Where they do, the first that they share.
  ir::Shape first_shared(const Footprint& other) const;
};

}  // namespace tegula::ops
