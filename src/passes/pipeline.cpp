#include "passes/pipeline.h"

#include "passes/expand_casts.h"
#include "passes/fuse.h"
#include "passes/lower_regions.h"
#include "passes/simplify.h"
#include "passes/tile.h"
#include "support/debug.h"
#include "support/float_environment.h"
#include "support/text.h"

namespace tegula::passes {

std::vector<Pass> pipeline(const Target& target, Pass layout) {
  return {
      {"lower_regions", lower_regions},
      // Early, while each cast is still one node and constants can be folded through it.
      {"simplify", simplify},
      // Before fuse, which weighs recomputing against storing by the real instructions.
      {"expand_casts", expand_casts},
      {"fuse", [target](const ir::Program& program) { return fuse(program, target); }},
      {"tile", [target](const ir::Program& program) { return tile(program, target); }},
      // Tiles stay values until here.
      std::move(layout),
  };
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
    ir::validate(program);
  }
  return program;
}

}  // namespace tegula::passes
