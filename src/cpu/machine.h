#pragma once

#include "passes/machine.h"

namespace tegula::cpu {

/// This one, with the features that TEGULA_ISA allows at this moment.
passes::Machine host_machine();

/// As "zen4", or "zen4x16" for another number of cores than 8. Throws for any other name.
passes::Machine machine_named(std::string_view name);

}  // namespace tegula::cpu
