#pragma once

#include <utility>

#include "trees.h"

namespace tegula::python {

/// Tells PyTorch which of its tensors a call is about to write.
void note_writes(const ir::Signature& signature, const Leaves& leaves);

/// Allocates the outputs as the caller's kind of array, and gives up Python's lock for kernels.
class PythonHost final : public Host {
 public:
  /// With `shares_torch_memory`, the workspace comes from PyTorch on the CPU too.
  explicit PythonHost(Leaves& leaves, bool shares_torch_memory = false)
      : Host(leaves.choose_stream()), leaves_(leaves), shares_torch_memory_(shares_torch_memory) {}
  PythonHost(const PythonHost&) = delete;
  PythonHost& operator=(const PythonHost&) = delete;
  ~PythonHost() override;

  void* allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                        std::span<const int> order) override;
  void* allocate_workspace(size_t bytes) override;
  void release_workspace(void* block) noexcept override;

  void before_launch() override {
    if (unlocked_ == nullptr) unlocked_ = PyEval_SaveThread();
  }

  /// Takes Python's lock back once `work` is done or queued, and makes the outputs ready.
  template <typename Work>
  void run(std::span<const ir::Result> results, const Work& work) {
    const torch::ProfiledWork profiled = leaves_.framework() == Framework::TorchDevice
                                             ? torch::profile_device_work(stream().device)
                                             : torch::ProfiledWork(nullptr, nullptr);
    try {
      work();
    } catch (const Error& error) {
      lock();
      if (is_torch(leaves_.framework()) && error.kind() == ErrorKind::Memory)
        raise_torch_out_of_memory(error.what());
      throw;
    }
    finish(results);
  }
  nb::object result(const ir::Result& result, const int64_t* symbols) const;

 private:
  [[noreturn]] static void raise_torch_out_of_memory(std::string_view message);
  void finish(std::span<const ir::Result> results);

  void lock() {
    if (unlocked_ != nullptr) PyEval_RestoreThread(std::exchange(unlocked_, nullptr));
  }

  /// PyTorch's allocator holds most of a GPU, and has pools of its own for captured graphs.
  bool uses_torch_workspace() const {
    return leaves_.framework() == Framework::TorchDevice ||
           (leaves_.framework() == Framework::Torch &&
            (stream().device.is_cuda() || shares_torch_memory_));
  }

  nb::object new_array(DType dtype, const Extents& extents, void*& data) const;
  /// An argument that is just like the output.
  nb::handle model_for(DType dtype, const Extents& extents) const;

  Leaves& leaves_;
  bool shares_torch_memory_;
  SmallBuffer<PyObject*, 8> outputs_;
  std::vector<std::pair<void*, nb::object>> torch_workspace_;
  PyThreadState* unlocked_ = nullptr;
};

}  // namespace tegula::python
