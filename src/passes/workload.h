// How much a kernel moves and computes, for `explain` and the profiler.
#pragma once

#include "ir/program.h"

namespace tegula::passes {

/// Of a Group, or of a Parallel that the user wrote. There a ragged tile counts as a whole one, a
/// branch as taken, and a loop whose length is in a tensor as running once.
ir::Workload workload_of(const ir::Program& program, const ir::Node& kernel);

}  // namespace tegula::passes
