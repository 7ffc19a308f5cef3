#pragma once

#include "codegen/backend.h"

namespace tegula {

/// What the host does, and what each kernel reads, computes and writes. `codes` are the program's
/// kernels, in order.
std::string explain(const ir::Program& program, const std::vector<codegen::KernelCode>& codes,
                    std::string_view target);

}  // namespace tegula
