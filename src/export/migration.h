// Rewrites the manifests of earlier formats as the present one, so that nothing else knows of them.
#pragma once

#include <string>
#include <string_view>

namespace tegula::manifest {

/// Takes a body of version 1, which is all after the checksum, and gives one of version 2. Each
/// item stays on its line. What makes no sense is left for the reader to refuse.
std::string from_version_1(std::string_view body);

}  // namespace tegula::manifest
