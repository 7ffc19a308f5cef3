// What an index or a condition is in each lane of one vector, where that can be told in advance.
//
// An index that divides the coordinate by small constants repeats. In the vector that starts at
// `j = 8 * t`, `x[j / 2]` is `x[4 * t + {0, 0, 1, 1, 2, 2, 3, 3}]`: one load and a fixed shuffle.
#pragma once

#include <map>
#include <memory>

#include "ir/expr.h"

namespace tegula::cpu {

/// One vector of a sweep.
struct Vector {
  /// Its first lane is at `coordinate`, which is `period * turn + phase`, a multiple of `lanes`.
  ir::Expr coordinate;
  int lanes;
  int64_t period;
  ir::Expr turn;
  int64_t phase = 0;
  /// How many lanes are inside the domain; without a count, all are.
  std::optional<ir::Expr> count = {};

  /// Any of the vectors along `coordinate`.
  static Vector any(const ir::Expr& coordinate, int lanes, std::optional<ir::Expr> count = {});
};

/// The element offset that a load reaches, where none of `conditions` is negative.
struct Place {
  ir::Expr offset;
  std::vector<ir::Expr> conditions = {};
};

class LanePatterns {
 public:
  /// Bit i stands for lane i.
  using Lanes = uint32_t;
  /// Some conditions hold in `lanes`, if `uniform`, which is 0 or 1, is 1.
  struct Holding {
    Lanes lanes;
    ir::Expr uniform;
  };
  /// Neighbouring elements, at most a vector of them. Lane i takes element `picks[i]`, or none of
  /// them if that is -1.
  struct Run {
    ir::Expr start;
    int64_t length;
    std::vector<int64_t> picks;
  };
  /// A value is `base + steps[i]` in lane i.
  struct Steps {
    ir::Expr base;
    std::vector<int64_t> steps;
  };

  explicit LanePatterns(Vector vector);

  const Vector& vector() const { return vector_; }
  /// The lanes inside the domain, if their count is a constant.
  std::optional<Lanes> inside() const;
  std::optional<Holding> where(const std::vector<ir::Expr>& conditions) const;
  std::optional<Steps> steps_of(const ir::Expr& value) const;
  /// The runs that give `lanes` their elements, unless that takes too many. Each lies between
  /// elements that are read anyway, by this load or by its `companions` of the same buffer.
  std::optional<std::vector<Run>> runs_of(const ir::Expr& offset, Lanes lanes,
                                          std::span<const Place> companions = {}) const;

 private:
  using Values = std::vector<ir::Expr>;
  /// Constant offsets, by the rest of the offset.
  using Groups = std::map<ir::Expr, std::vector<int64_t>, ir::ExprOrder>;

  Values in_lanes(const ir::Expr& e) const;
  void add_to_groups(const Values& offsets, Lanes lanes, Groups& groups) const;
  ir::Expr in_this_turn(const ir::Expr& e) const;

  Vector vector_;
  /// By the part of an expression that depends on the coordinate, which many accesses share.
  std::shared_ptr<std::map<ir::Expr, Values, ir::ExprOrder>> known_;
};

}  // namespace tegula::cpu
