// Rounding to bf16 by adding can carry a NaN into a number, unless the NaN's low half is zero.
// Arithmetic passes on the payload of an operand, or makes a NaN with none. So what is computed
// from bf16 alone has only such short NaNs, and needs no test for them.
#pragma once

#include <set>

#include "ir/program.h"

namespace tegula::cpu {

/// Whether `node` rounds a float argument of the call to f32. Its NaN must be made a short one,
/// which costs nothing in a loop.
bool narrows_a_scalar(const ir::Node& node);

/// The f32 values of a kernel of which that is sure.
std::set<ir::Value> values_with_short_nans(const ir::Program& program, const ir::Node& parallel);

}  // namespace tegula::cpu
