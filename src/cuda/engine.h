#pragma once

#include "codegen/engine.h"

namespace tegula::cuda {

const codegen::Engine& engine();

}  // namespace tegula::cuda
