// Copies the values of a matrix for one vector of it, and folds what is then known.
#pragma once

#include <map>

#include "ir/builder.h"

namespace tegula::cpu {

/// Where a vector lies in a right operand: its column, and the row of each of its lanes.
struct VectorPlace {
  ir::Expr column, depth;
};

class LaneFolder {
 public:
  /// The copies have the shape `lanes`.
  LaneFolder(ir::Builder& builder, ir::Shape lanes) : builder_(builder), lanes_(std::move(lanes)) {}

  /// The last of `nodes`, at `place`.
  ir::Value at(const ir::Block& nodes, const VectorPlace& place);
  /// In f32.
  ir::Value widened(ir::Value value);
  /// Whether `value` differs from lane to lane, other than through `apart_from`.
  bool varies(ir::Value value, ir::Value apart_from = nullptr);
  /// `value`, if `code` were `first` in the first lane and counted up from there.
  ir::Value counting(ir::Value value, ir::Value code, int64_t first);

 private:
  ir::Expr lane() const { return ir::axes_of(lanes_)[0]; }
  ir::Value replaced(ir::Value value, std::map<ir::Value, ir::Value>& copies);
  ir::Value add(ir::Node node);
  ir::Value simplified(const ir::Node& node);
  ir::Value low_bits_of_index(const ir::Node& masking);

  ir::Builder& builder_;
  ir::Shape lanes_;
  std::map<std::pair<ir::Value, ir::Value>, bool> varying_;
};

}  // namespace tegula::cpu
