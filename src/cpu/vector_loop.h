// How a sweep goes along its vector axis, so that few vectors have to divide or to test anything.
//
// In phases. `y[j] = x[j / 3]` repeats after three vectors of 8, so the loop takes three a turn:
//   for t: y[24t..] = x[8t + {0,0,0,1,1,1,2,2}]; y[24t + 8..] = x[8t + {2,3,3,3,4,4,4,5}]; ...
//
// In stretches. `y[j] = j < n ? a[j] : b[j - n]` has a version for each side:
//   while j < end: while j + 8 <= n: y[j..] = a[j..];  if j >= n: while ...: y[j..] = b[j - n..]
// A quotient such as `j / width` is worked out once for each stretch. The vectors that fit no
// version take the whole body.
//
// Either way the vectors are the same, and come in the same order, as in a plain loop.
#pragma once

#include "cpu/sweep_body.h"

namespace tegula::cpu {

struct VectorLoop {
  struct Phase {
    Vector vector;
    SweepBody body;
  };
  struct Version {
    /// Each is at least 0 in a stretch, and changes by a constant from lane to lane.
    std::vector<ir::Expr> guards;
    SweepBody body;
  };
  struct Quotient {
    /// A FloorDiv, and its dividend in terms of the symbols of earlier ones, which rises by a
    /// constant from lane to lane.
    ir::Expr quotient, dividend;
    ir::Expr symbol;
  };

  /// The whole vectors of a turn; or with a period of 0, all that there are. Empty for a loop that
  /// is plain or in stretches.
  std::vector<Phase> phases = {};
  /// The partial vector, if its place is known.
  std::optional<Phase> tail = {};

  std::vector<Quotient> quotients = {};
  std::vector<Version> versions = {};
};

/// The FloorDivs in `e` that depend on `coordinate`, inner ones first.
std::vector<ir::Expr> quotients_along(const ir::Expr& e, const ir::Expr& coordinate);
/// The fewest whole vectors, in elements, that all their divisors divide; nothing if those are more
/// than a loop has phases.
std::optional<int64_t> period_of(std::span<const ir::Expr> quotients, int lanes);

/// The loop starts at 0, or at any multiple of `chunk` if that is not 0. `new_symbol` gives symbols
/// for the turn and the quotients.
VectorLoop plan_vector_loop(const ir::Program& program, const ir::Node& sweep, int lanes,
                            int64_t chunk, const std::function<ir::Expr()>& new_symbol);

/// Whether each whole vector of the sweep is reached by plain loads and fixed shuffles.
bool follows_patterns(const ir::Program& program, const ir::Node& sweep, int lanes);

}  // namespace tegula::cpu
