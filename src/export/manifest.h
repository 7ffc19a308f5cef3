// The file that describes an export. docs/export-format.md defines it.
#pragma once

#include "jit/plan_call.h"

namespace tegula::manifest {

struct Contents {
  ArgumentKinds argument_kinds;
  int symbol_count = 0;
  ir::Signature signature;
  std::vector<ir::Result> results;
  Script script;
  /// The manifest has the files' digests, but not their bytes.
  codegen::MachineCode machine_code;
};

std::string write(Contents contents);

/// Whether the file starts as every version of a manifest does.
bool starts_as_one(std::string_view file);

/// Throws if the text is damaged or of a later version. Each symbol, slot, kernel and file that the
/// result names exists.
Contents read(std::string_view file);

}  // namespace tegula::manifest
