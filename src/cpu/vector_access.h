// Loads, stores, indices and masks for one vector of a sweep, each in the cheapest form that its
// index allows: contiguous, broadcast, strided, in pieces, or lane by lane.
#pragma once

#include "codegen/source.h"

namespace tegula::cpu {

class VectorAccess {
 public:
  /// The vector starts at `coordinate`, a multiple of `lanes`. `count` of its lanes are inside the
  /// domain; without one, all are.
  VectorAccess(codegen::Names& names, ir::Expr coordinate, int lanes, std::optional<ir::Expr> count)
      : names_(names),
        coordinate_(std::move(coordinate)),
        lanes_(lanes),
        count_(std::move(count)) {}

  /// The same vector for an access whose indexed axes differ from lane to lane. `arrays` hold them.
  VectorAccess with_indices(const std::map<int, std::string>& arrays) const;

  bool is_whole() const { return !count_; }

  std::string load(const std::string& pointer, DType dtype, const ir::Expr& offset,
                   const std::vector<ir::Expr>& conditions) const;
  /// `streams`, unless empty, is the flag under which a whole vector bypasses the cache.
  std::string store(const std::string& pointer, DType dtype, const ir::Expr& offset,
                    const std::vector<ir::Expr>& conditions, const std::string& value,
                    const std::string& streams) const;
  /// Joins `value` to what is there by `combiner`, as one of the prelude's `by_add` and the like.
  /// If it `is_private`, no other thread comes there.
  std::string atomic(const std::string& pointer, DType dtype, const ir::Expr& offset,
                     const std::vector<ir::Expr>& conditions, const std::string& value,
                     const std::string& combiner, bool is_private) const;
  /// `value` as int64, or as its low bits in int32.
  std::string index(const ir::Expr& value, DType dtype) const;
  std::string mask(const std::vector<ir::Expr>& conditions) const;
  /// `value` in the lanes inside the domain, and `otherwise` in the rest.
  std::string inside_or(const std::string& value, const std::string& otherwise) const;

 private:
  /// How an expression changes from lane to lane, wherever each of `provided` is at least 0.
  struct Linear {
    ir::Expr step;
    std::vector<ir::Expr> provided;
  };
  /// The lanes in which some conditions hold.
  struct LaneRange {
    ir::Expr first;
    ir::Expr last;
    /// The part that is the same for all lanes: 0 or 1.
    ir::Expr uniform;
    /// As in Linear.
    std::vector<ir::Expr> provided = {};
  };

  std::optional<Linear> linear(const ir::Expr& e) const;
  std::optional<LaneRange> lanes_where(const std::vector<ir::Expr>& conditions) const;
  std::string print(const ir::Expr& e) const { return names_.expr(e); }
  /// A lambda from the lane to `body`.
  static std::string for_lane(const std::string& body);
  std::string in_lane(const ir::Expr& e) const;
  /// Null where the conditions do not hold.
  std::string address_in_lane(const std::string& pointer, const ir::Expr& offset,
                              const std::vector<ir::Expr>& conditions = {}) const;
  /// A lambda from a lane to the prelude's Piece that starts there.
  std::string piece_at_lane(const LaneRange& range) const;
  std::string all_hold_in_lane(const std::vector<ir::Expr>& conditions) const;
  std::string address(const std::string& pointer, const ir::Expr& offset) const;
  /// `fast` where the assumptions of `form` hold, else `slow`.
  std::string guarded(const Linear& form, const std::string& fast, const std::string& slow) const;

  codegen::Names& names_;
  ir::Expr coordinate_;
  int lanes_;
  std::optional<ir::Expr> count_;
  /// By the id of an indexed axis, its value in a lane.
  std::map<int, std::string> lane_names_ = {};
};

}  // namespace tegula::cpu
