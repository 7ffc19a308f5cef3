// Lends the device's memory to code that knows nothing of the device: jit functions, and the
// collectives of `torch.distributed`.
#include <ATen/ops/from_blob.h>
#include <ATen/record_function.h>
#include <torch/csrc/profiler/orchestration/observer.h>
#include <torch/library.h>

#include "operators/blocked.h"
#include "tensor_api.h"

namespace tegula::device {
namespace {

/// The same elements as a tensor of the CPU or of CUDA, which keeps them alive.
at::Tensor lend_memory(const at::Tensor& tensor) {
  const BelowAutograd below_autograd;
  unblock_storage(tensor);
  const c10::Device place =
      uses_gpu() ? c10::Device(at::kCUDA, tensor.device().index()) : c10::Device(at::kCPU);
  // The check of a storage that was shrunk under its tensor is in `byte_span`.
  const auto [first, end] = byte_span(tensor);
  return at::for_blob(first == end ? nullptr : tensor.mutable_data_ptr(), tensor.sizes())
      .strides(tensor.strides())
      .deleter([storage = tensor.storage()](void* /*data*/) {})
      .options(tensor.options().device(place))
      .target_device(place)
      .make_tensor();
}

struct ProfiledWork {
  at::RecordFunction record{at::RecordScope::FUNCTION};
  std::optional<Timed> timed;
};

void* begin_work(int index) {
  if (!torch::profiler::impl::profilerEnabled()) return nullptr;
  auto work = std::make_unique<ProfiledWork>();
  // The work itself will meet a failure of the GPU, and report it.
  for_python([&] {
    if (work->record.isActive()) work->record.before("tegula::plan");
    work->timed.emplace(current_stream(static_cast<c10::DeviceIndex>(index)));
  });
  return work.release();
}

void end_work(void* work) { delete static_cast<ProfiledWork*>(work); }

}  // namespace

TORCH_LIBRARY_FRAGMENT(_tegula_device, library) {
  library.def("lend_memory(Tensor x) -> Tensor",
              torch::dispatch(c10::DispatchKey::PrivateUse1, lend_memory));
}

TEGULA_EXPORT const char* tegula_join_stream(int index, void** cuda_stream) {
  return for_python([&] {
    const Stream& stream = current_stream(static_cast<c10::DeviceIndex>(index));
    if (stream.has_worker()) stream.synchronize();
    *cuda_stream = stream.cuda_handle();
  });
}

TEGULA_EXPORT const TensorApi tegula_tensor_api = {uses_gpu, is_any_blocked, tegula_join_stream,
                                                   begin_work, end_work};

}  // namespace tegula::device
