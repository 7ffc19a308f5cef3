// What the host does in one call of a compiled program.
#pragma once

#include "codegen/backend.h"

namespace tegula {

struct Step {
  enum class Kind : uint8_t { Allocate, Release, Launch, Bind, Require, Print, Loop, When };

  Kind kind;
  /// The buffer, or the kernel.
  int index = -1;
  const ir::Node* node = nullptr;
  std::vector<Step> body = {};
};

/// `codes` are the program's kernels, in order.
std::vector<Step> plan_steps(const ir::Program& program,
                             const std::vector<codegen::KernelCode>& codes);

/// The steps, and what each kernel reads, computes and writes.
std::string explain_steps(const ir::Program& program, const std::vector<codegen::KernelCode>& codes,
                          const std::vector<Step>& steps, const std::string& indent = "");

}  // namespace tegula
