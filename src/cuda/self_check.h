// The tensor cores check themselves against plain arithmetic, once on each GPU. The host shim that
// tests use could share a mistake about a fragment's layout; the hardware cannot.
#pragma once

#include "cuda/compiler.h"

namespace tegula::cuda {

/// The kernel that `check_tensor_cores` runs. It is built once for each platform.
std::shared_ptr<Cubin> build_self_check(Platform platform);

/// Throws unless the check passes, or has passed on this GPU. It runs on a stream of its own, so it
/// neither waits for the caller's work nor joins a capture.
void check_tensor_cores(Cubin& check, Device device);

}  // namespace tegula::cuda
