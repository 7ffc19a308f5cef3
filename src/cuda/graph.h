// A CUDA graph of kernels in a row. It is built node by node: a capture would make another thread's
// wait for the GPU fail meanwhile.
#pragma once

#include "codegen/engine.h"
#include "cuda/gpu.h"
#include "cuda/launches.h"

namespace tegula::cuda {

class Graph final : public codegen::Graph {
 public:
  explicit Graph(Device device);

  /// `needs` is kept for as long as the graph may run.
  void add(void* function, const Driver::Grid& grid, std::span<const int64_t> words,
           const Launches::Needs& needs);
  void finish() override;
  void launch(const Stream& stream) override;

 private:
  struct Handles;

  const Gpu& on_;
  std::shared_ptr<Handles> handles_;
  void* last_node_ = nullptr;
  Launches launches_;
};

}  // namespace tegula::cuda
