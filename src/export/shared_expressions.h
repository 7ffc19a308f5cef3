// In memory, long expressions share their parts. The manifest has no way to say that but its
// definitions, and a product's blocks for a run-time number of rows would take a megabyte.
#pragma once

#include "export/manifest.h"

namespace tegula {

/// Gives each part of a launch's long expressions a symbol, if the arguments alone decide it. A
/// call then also evaluates those once, and not for each launch.
void define_shared_expressions(ir::Signature& signature, Script& script);

}  // namespace tegula
