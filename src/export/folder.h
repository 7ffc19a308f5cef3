// An export on disk: a manifest, and files of machine code and weights, named after their
// checksums.
//
// Renaming the manifest into place is the one step that changes which plan a folder holds, so a
// failure before it leaves the earlier export whole.
#pragma once

#include "export/constants.h"

namespace tegula {

/// A plan as its callers see it.
struct LoadedPlan {
  std::shared_ptr<const Variant> variant;
  /// These two leave out the constants.
  ArgumentKinds argument_kinds;
  PlanNames names;
  /// Null if there are none.
  std::shared_ptr<Constants> constants = {};
};

void write_export(const LoadedPlan& plan, const std::string& folder);
/// The plan's last arguments become constants, and `plan` leaves them out already.
void write_export(const LoadedPlan& plan, std::span<const ConstantSource> constants,
                  const std::string& folder, std::string_view operation);

LoadedPlan load_export(const std::string& folder);

}  // namespace tegula
