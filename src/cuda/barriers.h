// Where the threads of a block must wait for each other.
#pragma once

#include "cuda/copies.h"

namespace tegula::cuda {

/// The steps of `body` that need a barrier before them: those that could otherwise touch memory at
/// the same time as an earlier step, with one of the two writing. The earlier step may belong to
/// the last iteration of a Loop, or of the kernel. A pipeline's own barriers are taken into
/// account.
std::set<const ir::Node*> place_barriers(const ir::Program& program, const ir::Block& body,
                                         const std::function<bool(int buffer)>& is_in_registers,
                                         const Copies& copies);

}  // namespace tegula::cuda
