#include "runtime/devices.h"

#include <cstring>
#include <utility>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/device.h"
#include "cuda/target.h"
#include "runtime/allocator.h"
#include "support/text.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

thread_local void* chosen_stream = nullptr;

}  // namespace

std::string to_string(Device device) {
  return device.is_cuda() ? text("cuda:", device.cuda_index) : "cpu";
}

void synchronize() { cuda::synchronize(); }

CudaStreamScope::CudaStreamScope(void* stream) : outer_(std::exchange(chosen_stream, stream)) {}
CudaStreamScope::~CudaStreamScope() { chosen_stream = outer_; }

Stream current_stream(Device device) { return {device, chosen_stream}; }

std::shared_ptr<const codegen::Backend> backend_for(Device device) {
  return device.is_cuda() ? cuda::make_backend(device) : cpu::make_backend();
}

ir::ReductionTree reduction_tree_for(Device device) {
  return device.is_cuda() ? cuda::target().tree : cpu::reduction_tree();
}

std::shared_ptr<void> allocate_shared(const Stream& stream, size_t bytes) {
  if (!stream.device.is_cuda()) return {allocate_host(bytes), release_host};
  return {cuda::allocate(stream, bytes), [stream](void* block) { cuda::release(stream, block); }};
}

void copy_bytes(const Stream& stream, void* to, const void* from, size_t bytes) {
  if (stream.device.is_cuda()) return cuda::copy(stream, to, from, bytes);
  if (bytes > 0) std::memcpy(to, from, bytes);
}

}  // namespace tegula
