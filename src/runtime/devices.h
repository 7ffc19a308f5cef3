// The choice between the CPU and a GPU, for the code that serves both.
#pragma once

#include "codegen/engine.h"

namespace tegula {

const codegen::Engine& engine_for(Device device);
std::shared_ptr<const codegen::Backend> backend_for(Device device);

/// Of that kind of device, which need not be here.
passes::Target usual_target_for(Device device);
/// Needs no compiler.
ir::ReductionTree reduction_tree_for(Device device);

/// The one that this thread's CudaStreamScope chose.
Stream current_stream(Device device);

/// Memory on the stream's device, aligned to at least 64 bytes.
std::shared_ptr<void> allocate_shared(const Stream& stream, size_t bytes);

/// Either side may be on the host or on the stream's device. The copy is done when this returns.
void copy_bytes(const Stream& stream, void* to, const void* from, size_t bytes);

}  // namespace tegula
