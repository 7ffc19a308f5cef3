// Spells every cast with the few conversions that hardware has, so that a back end needs no code
// for rounding modes, and `verify` checks the expansion against the calculator.
//
// Guarantees: no cast is to or from bool, and each is one of
//   - integer to integer, keeping the low bits;
//   - integer to f32 or f64, f32 to or from f64, f16 or bf16: to nearest even, not saturating;
//   - the same from int32 to bf16, if the target has that;
//   - f32 or f64 to a 32- or 64-bit integer: toward zero, clamped, NaN to 0;
//   - f32 to an 8- or 16-bit integer: to nearest even, saturating;
//   - the same to e4m3fn or e5m2, and from those to f32, if the target has that. No other has a
//   dtype for storage only.
#pragma once

#include "ir/builder.h"
#include "ir/program.h"
#include "passes/target.h"

namespace tegula::passes {

ir::Program expand_casts(const ir::Program& program, const Target& target);
/// The same for one Cast, as a recurrence may hold.
ir::Value expand_cast(ir::Builder& builder, const ir::Node& cast, const Target& target);

}  // namespace tegula::passes
