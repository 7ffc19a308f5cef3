#include <cstring>

#include "runtime/gpu.h"
#include "runtime/memory.h"

namespace tegula::device {
namespace {

void copy_with_host(const Stream& stream, void* to, const void* from, const void* host,
                    size_t bytes, bool non_blocking) {
  Block* pinned_block = non_blocking ? find_pinned(host) : nullptr;
  if (pinned_block != nullptr) pinned_block->cache->add_stream(pinned_block, stream);
  copy_on_device(stream, to, from, bytes);
  if (pinned_block == nullptr) stream.synchronize();
}

}  // namespace

void copy_on_device(const Stream& stream, void* to, const void* from, size_t bytes) {
  if (bytes == 0) return;
  const Timed timed(stream);
  if (!uses_gpu()) return stream.enqueue([=] { std::memmove(to, from, bytes); });
  on_gpu(stream.device_index(), "copy GPU memory",
         [&] { return driver::copy(to, from, bytes, stream.cuda_handle()); });
}

void copy_to_device(const Stream& stream, void* to, const void* host, size_t bytes,
                    bool non_blocking) {
  copy_with_host(stream, to, host, host, bytes, non_blocking);
}

void copy_to_host(const Stream& stream, void* host, const void* from, size_t bytes,
                  bool non_blocking) {
  copy_with_host(stream, host, from, host, bytes, non_blocking);
}

}  // namespace tegula::device
