// Conversions between f32 and the floats of 8 bits or fewer, as arithmetic on their codes.
#pragma once

#include "ir/formula.h"

namespace tegula::passes {

/// The f32 or f64 `x`, rounded to a whole number.
ir::Formula to_whole_number(const ir::Formula& x, Rounding rounding);

/// The exact value of `x`, in f32.
ir::Formula decode_minifloat(const ir::Formula& x);
/// From f32.
ir::Formula encode_minifloat(const ir::Formula& x, DType dtype, Rounding rounding, bool saturate);

}  // namespace tegula::passes
