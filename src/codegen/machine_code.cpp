#include "codegen/machine_code.h"

#include <algorithm>

#include "support/fail.h"
#include "support/sha256.h"

namespace tegula::codegen {

size_t MachineCode::add_file(std::string bytes) {
  std::string digest = sha256(bytes);
  const size_t position = std::ranges::find(files, digest, &File::digest) - files.begin();
  if (position == files.size()) files.push_back({std::move(digest), std::move(bytes)});
  return position;
}

std::string MachineCode::file_name(size_t file) const {
  return text("tegula-", files[file].digest, for_gpu ? ".cubin" : ".so");
}

std::string MachineCode::identity(const Entry& entry) const {
  return text(files[entry.file].digest, ' ', entry.symbol);
}

void MachineCode::require_convention(int supported) const {
  if (convention == supported) return;
  fail(ErrorKind::Device, "its kernels have calling convention ", convention,
       ", but this release of Tegula has ", supported, ". Use the release that exported it");
}

}  // namespace tegula::codegen
