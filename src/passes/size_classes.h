// The sizes that a program is fused and scheduled for, and where other sizes get other kernels.
//
// A program serves calls of any size, so it is first fused for a call with plenty of rows. Groups
// with a reduction are then fused again for far fewer and far more. Where that gives kernels which
// are much faster there, both are kept, behind conditions that the host evaluates. The same goes
// for kernels that take the call's short sizes for constants; see short_sizes.h.
#pragma once

#include "ir/fixed_sizes.h"
#include "passes/grouper.h"

namespace tegula::passes {

/// The hints, with enough rows for every core, and scaled up if the call was tiny.
ir::Sizes ample_sizes(const ir::Program& program, const Target& target);

/// Kernels that run if `condition` holds.
struct Variant {
  ir::Expr condition;
  std::vector<Group> groups;
  /// See ir::KernelNote.
  std::vector<ir::Sizes> sizes;
  std::string description = {};
  ir::FixedSizes fixed = {};
};

/// The conditions of these exclude each other, and one holds.
using Choice = std::vector<Variant>;

/// The choices that, run in order, do what `statements` do. `readers` is as for Surveyor.
std::vector<Choice> group_by_size_class(ir::Builder& scratch, CostModel& model,
                                        std::span<const Statement> statements,
                                        const std::map<int, int>& readers);

}  // namespace tegula::passes
