// An export's safetensors file. Its header follows from its tensors, byte for byte, so reading one
// compares the header and parses nothing. docs/export-format.md defines it.
#pragma once

#include "export/manifest.h"

namespace tegula {

struct Weight {
  std::string key;
  DType dtype;
  /// In the order of memory.
  std::vector<int64_t> shape;
  /// Dense.
  void* data;
  Device device = {};
};

/// Gives the file's description, with no name. On failure `errno` says why.
std::optional<manifest::WeightFile> write_weights(int descriptor, std::vector<Weight> weights);

/// Throws unless the file is as long as described.
void require_length(int descriptor, const manifest::WeightFile& file);
/// Fills the weights, which are on the host, and throws unless the file is the one described.
void read_weights(int descriptor, const manifest::WeightFile& file, std::vector<Weight> weights);

}  // namespace tegula
