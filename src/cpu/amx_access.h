// Whether this process may use AMX.
#pragma once

#include "passes/machine.h"

namespace tegula::cpu {

/// The features of AMX that the processor has, if Linux grants the unit and it passes its check.
/// The first call asks and checks, and prints a warning if the check fails.
passes::Features usable_amx_features();

}  // namespace tegula::cpu
