// The compile-time half of the CUDA back end. None of it needs a GPU.
#pragma once

#include "codegen/backend.h"

namespace tegula::cuda {

/// The usual card of that architecture, or of the nearest earlier one.
passes::Machine machine_for(int architecture, std::optional<int> multiprocessors = {});
passes::Target target_for(int architecture, std::optional<int> multiprocessors = {});

ir::Program layout(const ir::Program& tiled, const passes::Target& target, int architecture);

}  // namespace tegula::cuda
