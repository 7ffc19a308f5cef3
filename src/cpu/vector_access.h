// Loads, stores, indices and masks for one vector of a sweep, each in the cheapest form that its
// index allows: contiguous, broadcast, a fixed pattern, strided, in pieces, or lane by lane.
#pragma once

#include "codegen/source.h"
#include "cpu/lane_patterns.h"

namespace tegula::cpu {

class VectorAccess {
 public:
  VectorAccess(codegen::Names& names, const Vector& vector)
      : names_(names),
        patterns_(vector),
        coordinate_(vector.coordinate),
        lanes_(vector.lanes),
        count_(vector.count) {}

  /// An indexed axis that differs from lane to lane: its register, and an array of its lanes.
  struct LaneIndices {
    ir::Expr axis;
    std::string in_register, by_lane;
  };
  /// The same vector for an access that has such axes.
  VectorAccess with_indices(std::vector<LaneIndices> indices) const;
  /// The same for a vector at the end of a stretch. It may be whole although it has a count, and
  /// each of these quotients is, in its first lane, the symbol beside it.
  VectorAccess between_stretches(std::map<ir::Expr, ir::Expr, ir::ExprOrder> quotients) const;

  bool is_whole() const { return !count_; }
  /// Whether a load leaves zeros in the lanes that have no source.
  bool pads_with_zeros(const Place& place) const { return !pattern_of(place, {}); }

  /// `companions` are other places in the same buffer that this vector reads.
  std::string load(const std::string& pointer, DType dtype, const Place& place,
                   std::span<const Place> companions = {}) const;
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

  /// A load by fixed shuffles, which takes place if `uniform`, which is 0 or 1, is 1.
  struct Pattern {
    std::vector<LanePatterns::Run> runs;
    ir::Expr uniform;
  };

  /// Nothing if there is none, or a plain load does as well.
  std::optional<Pattern> pattern_of(const Place& place, std::span<const Place> companions) const;
  /// Calls the prelude's `function`, on `value` if there is one, or its unrolled form.
  std::string lane_by_lane(const std::string& function, const std::string& types,
                           const std::string& value, const std::string& pointer,
                           const Place& place) const;
  /// A vector between two stretches that are no shorter than itself has only two pieces.
  std::string or_two_pieces(const std::string& pointer, const Place& place,
                            const std::string& any_pieces) const;
  /// `value`, or zeros where `uniform` is 0.
  std::string only_if(const ir::Expr& uniform, const std::string& value, DType dtype) const;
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
  LanePatterns patterns_;
  ir::Expr coordinate_;
  int lanes_;
  std::optional<ir::Expr> count_;
  std::vector<LaneIndices> indices_ = {};
  bool is_between_stretches_ = false;
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> near_quotients_ = {};
};

}  // namespace tegula::cpu
