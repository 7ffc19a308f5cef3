// A compiled program: kernels, and the steps around them that one call takes.
#pragma once

#include "codegen/backend.h"
#include "ir/signature.h"
#include "runtime/host.h"
#include "runtime/steps.h"

namespace tegula {

/// The size of a contiguous array. Throws if that overflows.
size_t byte_count(DType dtype, std::span<const int64_t> shape);

class Executable {
 public:
  /// Runs the passes, prints the kernels and builds them.
  Executable(const ir::Program& traced, const codegen::Backend& backend);
  Executable(const ir::Program& traced, const codegen::Backend& backend,
             std::span<const passes::Pass> passes);

  /// `symbols` comes from `Signature::bind`, and receives those that the program binds. On a GPU
  /// this only queues the work, unless the program binds one.
  void run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const;

  const std::vector<codegen::KernelCode>& kernels() const { return codes_; }
  std::string_view binary(size_t kernel) const { return kernels_[kernel]->binary(); }
  /// The steps, and what each kernel reads, computes and writes.
  std::string explain() const;

 private:
  void run_steps(const std::vector<Step>& steps, void** pointers, int64_t* symbols,
                 Host& host) const;

  void launch(int kernel, void* const* pointers, const int64_t* symbols, Host& host) const;

  std::string target_;
  ir::Program program_;
  std::vector<codegen::KernelCode> codes_;
  std::vector<std::unique_ptr<codegen::Kernel>> kernels_;
  std::vector<Step> steps_;
  /// By argument position, its buffer.
  std::vector<int> argument_buffers_;
};

}  // namespace tegula
