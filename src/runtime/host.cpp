#include "runtime/host.h"

#include "cuda/device.h"
#include "runtime/allocator.h"
#include "tegula/runtime.h"

namespace tegula {

void* Host::allocate_workspace(size_t bytes) {
  return stream_.device.is_cuda() ? cuda::allocate(stream_, bytes) : allocate_host(bytes);
}

void Host::release_workspace(void* block) noexcept {
  stream_.device.is_cuda() ? cuda::release(stream_, block) : release_host(block);
}

int Host::most_threads() const { return get_num_threads(); }

}  // namespace tegula
