#include "codegen/backend.h"

#include "support/files.h"

namespace tegula::codegen {

Backend::Backend(passes::Target target) : target_(std::move(target)) {
  const std::string seed = environment_variable("TEGULA_SCHEDULE_SEED");
  if (!seed.empty()) target_.seed = std::hash<std::string>()(seed);
}

std::vector<passes::Pass> Backend::pipeline(std::vector<int> ranks) const {
  passes::Target target = target_;
  target.ranks = std::move(ranks);
  return passes::pipeline(target, [this](const ir::Program& tiled) { return layout(tiled); });
}

}  // namespace tegula::codegen
