// Traces the steps of a recurrence, and derives its gradient; see ir/recurrence.h.
#pragma once

#include "ops/marks.h"

namespace tegula::ops {

/// Point by point, on values of any one shape.
using Joiner = std::function<Values(const Values& left, const Values& right)>;

Values each(const Values& values, const std::function<ir::Value(ir::Value)>& change);
Values joined(Values first, const Values& second);
Values part_of(const Values& values, size_t first, size_t count);
Values repeated(const Values& scalars, const ir::Shape& shape);

/// Calls `step` once, on 0-d values like the `elements`, and does the same at any shape.
Joiner traced_once(const Joiner& step, const Values& elements);

/// The totals of a Scan or a Reduce, with no gradient. `step` gets the totals, which start as
/// `elements` do, and the newcomers followed by `others`.
Values recur(ir::Op op, const Joiner& step, const Values& elements, const Values& others = {},
             bool is_reversed = false);

/// `totals`, with the gradient of the Scan that `recur` would make of the rest. They may have been
/// computed in another order. With `in_f64`, the gradient works in f64 where the scan does in f32.
Values as_recurrence(const Values& totals, const Joiner& step, const Values& elements,
                     const Values& others, bool is_reversed, bool in_f64 = false);

/// For each element, the one that a scan takes before it. The first has itself.
ir::Value predecessors(ir::Value rows, bool is_reversed);

}  // namespace tegula::ops
