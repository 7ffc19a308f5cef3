// Extra outputs that show `verify` the values inside a program.
//
// A value in a region has one slice of its tap for each iteration. The sizes of such taps are new
// symbols, so that calls of any size share the tapped program's kernels.
#pragma once

#include <map>

#include "calculator/calculator.h"

namespace tegula {

class Taps {
 public:
  Taps(const ir::Program& traced, bool (*chosen)(const ir::Node&));

  const ir::Program& program() const { return tapped_; }
  /// The values of the new symbols, which follow the traced program's.
  const std::vector<int64_t>& sizes() const { return sizes_; }
  bool reach_into_regions() const { return !sizes_.empty(); }
  bool has(const ir::Node& node) const { return taps_.contains(&node); }

  /// Grows the node's tap, if it has one, to hold `shape` in the iteration that `symbols` are at.
  /// Says whether it was large enough.
  bool make_room(const ir::Node& node, const std::vector<int64_t>& shape, const int64_t* symbols);
  /// The elements that the tapped program gave the node in that iteration.
  std::vector<ir::Bits> read(const ir::Node& node, const std::vector<int64_t>& shape,
                             const int64_t* symbols,
                             const std::vector<calculator::Memory>& outputs) const;

 private:
  struct Tap {
    int position;
    /// The symbols of the loops around the node.
    std::vector<ir::Expr> counters;
    /// Where its sizes start in `sizes_`: one for each counter, then one for each dim.
    std::optional<size_t> first_size;
  };

  ir::Program tapped_;
  std::map<const ir::Node*, Tap> taps_;
  std::vector<int64_t> sizes_;
};

}  // namespace tegula
