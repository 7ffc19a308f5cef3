#pragma once

#include "runtime/executable.h"
#include "tegula/step.h"

namespace tegula {

/// What a call would run, in order. The engine is that of the executable's target. If the stream is
/// not on such a device, the target's library and its usual size are assumed.
std::vector<PlanStep> preview(const Executable& executable, const int64_t* symbols,
                              const CallSettings& settings);

}  // namespace tegula
