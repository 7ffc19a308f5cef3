#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/expr.h"

namespace tegula::ir {

/// The valid extent of each dim. A ragged tile's is `min(64, n - 64 * i)`; the padding beyond it
/// does not exist in the IR, so it can never reach a result.
using Shape = std::vector<Expr>;

Expr element_count(std::span<const Expr> shape);
/// The coordinates of a domain of this shape.
std::vector<Expr> axes_of(const Shape& shape);
std::vector<Expr> contiguous_strides(const Shape& shape);
Expr dot(std::span<const Expr> index, std::span<const Expr> strides);
/// The row-major position of `index`, and back.
Expr flatten_index(std::span<const Expr> index, const Shape& shape);
std::vector<Expr> unflatten_index(const Expr& position, const Shape& shape);
std::string format_shape(std::span<const Expr> shape);

/// Takes each point of `domain` to an index into something else. Reshape, permute, expand, slice
/// and pad are all index maps. Where one of `conditions` is negative the point has no source:
/// nothing is accessed, and the element is unspecified, so users select it away.
struct IndexMap {
  Shape domain;
  std::vector<Expr> index;
  std::vector<Expr> conditions = {};
  /// The map pairs all elements of both sides in row-major order. Only a guard may know that the
  /// two counts are equal, so this cannot be worked out from the rest.
  bool is_reshape = false;

  static IndexMap identity(const Shape& shape);
  /// The shapes hold equally many elements.
  static IndexMap reshape(const Shape& domain, const Shape& source);
  /// Dim k of the domain is dim `order[k]` of `source`. Dims left out are read at 0.
  static IndexMap permutation(const Shape& source, std::span<const int> order);

  bool is_identity_of(const Shape& source) const;
  bool uses_axis(size_t position) const;
  /// Whether some source element is read for a whole dim of the domain.
  bool broadcasts() const;
  /// Whether the index divides a coordinate. Each such map multiplies the size of a composition.
  bool divides() const;
  /// Adds `value >= 0` to the conditions, unless that always holds.
  void require_nonnegative(const Expr& value);
  size_t hash() const;

  bool operator==(const IndexMap& other) const {
    return domain == other.domain && index == other.index && conditions == other.conditions;
  }
};

/// First `outer`, then `inner`, whose domain is what `outer` indexes.
IndexMap compose(const IndexMap& outer, const IndexMap& inner);
IndexMap substitute(const IndexMap& map, const Replacement& replace);
Shape substitute(const Shape& shape, const Replacement& replace);
std::string to_string(const IndexMap& map);

}  // namespace tegula::ir
