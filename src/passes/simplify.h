// Removes work without changing a bit of any result.
//
// Needs: a traced program.
// Guarantees: exact ops on constants are folded, by the calculator's own rules; casts that cannot
// round are gone; loads of what was just stored use the stored value; dead values and stores are
// gone. No rounding is added, dropped or moved.
#pragma once

#include "ir/program.h"

namespace tegula::passes {

ir::Program simplify(const ir::Program& program);

}  // namespace tegula::passes
