#pragma once

#include <functional>
#include <span>

#include "ir/validate.h"
#include "passes/target.h"

namespace tegula::passes {

struct Pass {
  std::string name;
  std::function<ir::Program(const ir::Program&)> run;
  /// What its result has reached.
  ir::Stage stage = ir::Stage::Traced;
  /// Whether a product may then have other bits, within its bound.
  bool reorders_sums = false;
};

/// Every pass from a traced program to one that a back end can print. `layout` is the target's.
std::vector<Pass> pipeline(const Target& target, decltype(Pass::run) layout);

/// Runs `passes` in order, validating after each, and printing as TEGULA_DEBUG asks.
ir::Program run_passes(ir::Program program, std::span<const Pass> passes);

}  // namespace tegula::passes
