#pragma once

#include "codegen/engine.h"

namespace tegula::cpu {

const codegen::Engine& engine();

}  // namespace tegula::cpu
