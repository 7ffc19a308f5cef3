// A call's launches, recorded once and then run by one team of threads. That leaves the host
// nothing to work out between kernels, and costs one barrier for each where a launch costs two.
#pragma once

#include "codegen/engine.h"
#include "cpu/job.h"

namespace tegula::cpu {

class Graph final : public codegen::Graph {
 public:
  /// Copies what the job's launch points to, but for its checks.
  void add(const Job& job, const Sharing& sharing);
  void finish() override;
  /// Raises the first fault, after which no kernel has started.
  void launch(const Stream& stream) override;

 private:
  std::vector<Job> jobs_;
  std::vector<RangeJob> ranges_;
  std::vector<void*> buffers_;
  std::vector<int64_t> parameters_;
  /// Where each job's part of those two starts.
  std::vector<std::pair<size_t, size_t>> starts_;
};

}  // namespace tegula::cpu
