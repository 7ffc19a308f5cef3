// Keeping users' integers from wrapping at 64 bits.
#pragma once

#include "ir/expr.h"

namespace tegula::ops {

/// Beyond every size, yet far from overflowing a sum.
inline constexpr int64_t kReach = int64_t{1} << 56;

/// Whether `e` could be near the limits of int64, as a user's integer can and a real size cannot.
bool may_be_huge(const ir::Expr& e);
/// `e` held to kReach, for where all larger values mean the same.
ir::Expr within_reach(const ir::Expr& e);

/// The sum, difference or product of two integers. One that does not fit int64 is an error.
ir::Expr exact(ir::RealOp op, const ir::Expr& a, const ir::Expr& b);
/// Whether `guard` only keeps something from overflowing, and so decides no shape.
bool is_limit(const ir::Expr& guard);

/// Python's `len(range(start, stop, step))`, or a count that no loop lives to reach. `step` is not
/// 0.
ir::Expr trip_count(const ir::Expr& start, const ir::Expr& stop, const ir::Expr& step);

}  // namespace tegula::ops
