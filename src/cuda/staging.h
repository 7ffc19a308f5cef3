// How matmuls are cut to size, and how their operands are laid out in shared memory.
#pragma once

#include "passes/stage_matmuls.h"

namespace tegula::cuda {

/// The rows and columns that one block takes of a whole-tensor matmul; see passes/target.h.
ir::Shape matmul_tile(const ir::Shape& sizes, DType operand);

/// Every operand is staged, in a buffer that the prelude's Staged can read.
passes::MatmulRules matmul_rules();

/// Gives a sweep of its own to each statement that stages an operand from memory that its Loop does
/// not write. Its last dim is the one along which the operand is contiguous.
ir::Block separate_staging(ir::Builder& builder, const ir::Block& sweeps);

}  // namespace tegula::cuda
