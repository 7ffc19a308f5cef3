// Extents that the host can work out, for those that a kernel's loops change.
#pragma once

#include "ir/index_map.h"

namespace tegula::passes {

/// An extent that holds `extent` in every iteration of the loops around it.
ir::Expr capacity_of(const ir::Expr& extent);
ir::Shape capacity_of(const ir::Shape& shape);

/// `max(e, 1)` as one atom, so that a size which the host works out is one name in every index.
ir::Expr positive(const ir::Expr& e);

}  // namespace tegula::passes
