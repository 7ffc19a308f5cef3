#pragma once

#include "passes/target.h"

namespace tegula::cpu {

/// For passes::Target.
std::vector<ir::Schedule> candidates(const passes::KernelFacts& kernel,
                                     const passes::Target& target);

/// What a tile may keep for its later passes.
int64_t most_kept_bytes(const passes::Machine& machine);

/// For a kernel that the user wrote as a parallel loop.
ir::Schedule written_schedule(const ir::Node& kernel, const passes::Target& target);

}  // namespace tegula::cpu
