#include "passes/pipeline.h"

#include <algorithm>

#include "passes/choose.h"
#include "passes/expand_casts.h"
#include "passes/expand_recurrences.h"
#include "passes/expand_selections.h"
#include "passes/forward_gathers.h"
#include "passes/fuse.h"
#include "passes/lower_regions.h"
#include "passes/order_scatters.h"
#include "passes/simplify.h"
#include "passes/split_scans.h"
#include "passes/tile.h"
#include "support/debug.h"
#include "support/float_environment.h"
#include "support/text.h"

namespace tegula::passes {

std::vector<Pass> pipeline(const Target& target, decltype(Pass::run) layout) {
  using ir::Stage;
  const auto for_target = [&](ir::Program (*pass)(const ir::Program&, const Target&)) {
    return [pass, target](const ir::Program& program) { return pass(program, target); };
  };
  std::vector<Pass> passes = {
      {"lower_regions", lower_regions, Stage::Lowered},
      {"expand_selections", for_target(expand_selections), Stage::Lowered},
      {"split_scans", for_target(split_scans), Stage::Lowered},
      // Before simplify, which removes what this leaves dead.
      {"order_scatters", for_target(order_scatters), Stage::Lowered},
      // Early, while each cast is still one node and constants can be folded through it.
      {"simplify", simplify, Stage::Lowered},
      {"forward_gathers", for_target(forward_gathers), Stage::Lowered},
      // Before fuse, which weighs recomputing against storing by the real instructions.
      {"expand_casts", for_target(expand_casts), Stage::Lowered},
      {"fuse", for_target(fuse), Stage::Fused},
      {"choose", for_target(choose_schedules), Stage::Scheduled},
      {"tile", [tree = target.tree](const ir::Program& program) { return tile(program, tree); },
       Stage::Tiled},
      // Once a tile holds all that can share their loops.
      {"expand_recurrences", for_target(expand_recurrences), Stage::Tiled},
      // Tiles stay values until here.
      {"layout", std::move(layout), Stage::LaidOut},
  };
  if (target.plan_products != nullptr) {
    // While an operand's widening, and a result's rounding, are one cast each.
    passes.insert(std::ranges::find(passes, "expand_casts", &Pass::name),
                  {"plan_products", for_target(target.plan_products), Stage::Lowered, true});
  }
  return passes;
}

ir::Program run_passes(ir::Program program, std::span<const Pass> passes) {
  const DefaultFloatEnvironment for_constant_folding;
  if (debug_enabled(DebugLevel::Passes)) debug_print(text("traced:\n", program));
  for (const Pass& pass : passes) {
    {
      const DebugTimer timer(pass.name);
      program = pass.run(program);
    }
    if (debug_enabled(DebugLevel::Passes)) debug_print(text("after ", pass.name, ":\n", program));
    ir::validate(program, pass.stage);
  }
  return program;
}

}  // namespace tegula::passes
