#pragma once

#include <string>

namespace tegula::shim {

struct HostModule {
  /// What the cubin was built for, as 90.
  int architecture = 0;
  /// From `dlopen`. If it is null, `error` says why.
  void* library = nullptr;
  std::string error;
};

/// Builds the source in a wrapped cubin for the host. Results are kept in `kernels/` beside the
/// mock driver, and found again by content.
HostModule load_on_host(const char* image);

}  // namespace tegula::shim
