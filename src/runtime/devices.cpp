#include "runtime/devices.h"

#include <utility>

#include "cpu/backend.h"
#include "cpu/engine.h"
#include "cpu/target.h"
#include "cuda/backend.h"
#include "cuda/device.h"
#include "cuda/engine.h"
#include "cuda/target.h"
#include "cuda/thread_map.h"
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

const codegen::Engine& engine_for(Device device) {
  return device.is_cuda() ? cuda::engine() : cpu::engine();
}

std::shared_ptr<const codegen::Backend> backend_for(Device device) {
  return device.is_cuda() ? cuda::make_backend(device) : cpu::make_backend();
}

passes::Target usual_target_for(Device device) {
  constexpr int kHopper = 90;
  return device.is_cuda() ? cuda::target_for(kHopper) : cpu::make_backend()->target();
}

ir::ReductionTree reduction_tree_for(Device device) {
  return device.is_cuda() ? cuda::kTree : cpu::kTree;
}

std::shared_ptr<void> allocate_shared(const Stream& stream, size_t bytes) {
  const codegen::Engine& engine = engine_for(stream.device);
  return {engine.allocate(stream, bytes),
          [&engine, stream](void* block) { engine.release(stream, block); }};
}

void copy_bytes(const Stream& stream, void* to, const void* from, size_t bytes) {
  engine_for(stream.device).copy(stream, to, from, bytes);
}

}  // namespace tegula
