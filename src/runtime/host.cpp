#include "runtime/host.h"

#include "runtime/devices.h"
#include "tegula/runtime.h"

namespace tegula {

CallSettings Host::settings() const {
  return {engine_for(stream_.device), stream_, most_threads(), wants_repeatable()};
}

void* Host::allocate_workspace(size_t bytes) {
  return engine_for(stream_.device).allocate(stream_, bytes);
}

void Host::release_workspace(void* block) noexcept {
  engine_for(stream_.device).release(stream_, block);
}

int Host::most_threads() const { return get_num_threads(); }

}  // namespace tegula
