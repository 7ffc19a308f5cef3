// An export on disk: a manifest, and files of machine code that are named after their digests.
//
// Renaming the manifest into place is the one step that changes which plan a folder holds, so a
// failure before it leaves the earlier export whole.
#pragma once

#include "jit/plan_call.h"

namespace tegula {

void write_export(const Variant& plan, const ArgumentKinds& argument_kinds, const PlanNames& names,
                  const std::string& folder);

struct LoadedPlan {
  std::shared_ptr<const Variant> variant;
  ArgumentKinds argument_kinds;
  PlanNames names;
};

LoadedPlan load_export(const std::string& folder);

}  // namespace tegula
