#pragma once

#include "runtime/executable.h"

namespace tegula {

/// Takes the steps of one call. `block` is the memory that the plan describes.
void run_steps(const Executable& executable, const ArrayLists& arrays, int64_t* symbols, Host& host,
               const CallSettings& settings, const WorkspacePlan& plan, void* block);

}  // namespace tegula
