// The nodes of a Sweep as some of its vectors see them. Where a condition is known, the Selects on
// it are decided, and what only the other side needs is left out.
#pragma once

#include <set>

#include "cpu/lane_patterns.h"
#include "ir/program.h"

namespace tegula::cpu {

/// What is so in all lanes of some vectors.
struct Knowledge {
  /// Whether each of these conditions holds.
  std::map<ir::Expr, bool, ir::ExprOrder> truths = {};
  /// The quotients that stand still, each with the symbol that has its value.
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> quotients = {};

  /// `e`, with those symbols.
  ir::Expr restated(const ir::Expr& e) const;
};

class SweepBody {
 public:
  SweepBody(const ir::Program& program, const ir::Node& sweep, Knowledge knowledge = {});

  /// The nodes that are the same for all these vectors, those that are not, and the stores of
  /// reductions, which come after the last vector.
  const ir::Block& outside() const { return outside_; }
  const ir::Block& inside() const { return inside_; }
  const ir::Block& totals() const { return totals_; }
  /// Those of `outside` that are the same throughout the sweep.
  ir::Block same_everywhere() const;
  bool varies(ir::Value value) const { return varying_.contains(chosen(value)); }
  /// What stands for `value`: itself, unless it is a Select that is decided.
  ir::Value chosen(ir::Value value) const;

  /// The conditions of a node that are left open, unless one is known to fail.
  std::optional<std::vector<ir::Expr>> conditions_of(const ir::Node& node) const;
  /// Of a load or a write, unless it reaches nothing.
  std::optional<Place> place_of(const ir::Node& node) const;
  ir::Expr restated(const ir::Expr& e) const { return knowledge_.restated(e); }
  ir::Expr value_of(const ir::Node& index) const { return restated(index.map.index[0]); }

  /// Roughly the instructions for each vector, with each access as one.
  int cost() const;

 private:
  std::set<ir::Value> find_needed(const ir::Node& sweep);
  bool moves(const ir::Node& node, const ir::Node& sweep) const;

  const ir::Program* program_;
  Knowledge knowledge_;
  std::map<ir::Value, ir::Value> chosen_;
  std::set<ir::Value> varying_;
  ir::Block outside_, inside_, totals_;
};

}  // namespace tegula::cpu
