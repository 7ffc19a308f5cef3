// The file that describes an export. docs/export-format.md defines it.
#pragma once

#include "jit/plan_call.h"

namespace tegula::manifest {

/// A safetensors file in the export's folder.
struct WeightFile {
  std::string name;
  int64_t bytes = 0;
  uint32_t crc32c = 0;
};

/// A tensor argument that the export supplies itself.
struct Constant {
  struct Stored {
    size_t file = 0;
    std::string key;
  };

  /// Among the signature's arrays.
  size_t tensor = 0;
  std::vector<int64_t> shape;
  /// Nothing if it starts as zeros.
  std::optional<Stored> stored;
};

struct Contents {
  ArgumentKinds argument_kinds;
  PlanNames names;
  ir::Signature signature;
  std::vector<ir::Result> results;
  Script script;
  /// The manifest has the files' digests, but not their bytes.
  codegen::MachineCode machine_code;
  std::vector<WeightFile> weight_files = {};
  std::vector<Constant> constants = {};
};

std::string write(Contents contents);

/// Whether the file starts as every version of a manifest does.
bool starts_as_one(std::string_view file);

/// Migrates earlier versions, and throws if the text is damaged or of a later one. Each symbol,
/// slot, kernel and file that the result names exists.
Contents read(std::string_view file);

}  // namespace tegula::manifest
