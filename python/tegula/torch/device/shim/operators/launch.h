// Running a compiled plan on the current stream.
#pragma once

#include "operators/call.h"
#include "operators/host.h"

namespace tegula::device {

using Arrays = c10::SmallVector<api::Array, 6>;

/// The first of `plans` whose guards hold for a call, ready to run.
class Launch {
 public:
  /// `arrays` stand for the call's tensors.
  Launch(Call& call, const Arrays& arrays, const std::vector<Plan>& plans);

  bool is_found() const { return plan_ != nullptr; }
  /// Whether the results will have the rehearsal's shapes, as far as that can be known before the
  /// run.
  bool gives_shapes_of(const Rehearsal& expected);
  /// Gives the plan's results. A fault that is found at once is raised as PyTorch raises it.
  Stack run();

 private:
  api::Call bound();

  Call& call_;
  const Arrays& arrays_;
  const Stream& stream_;
  const Plan* plan_ = nullptr;
  c10::SmallVector<int64_t, 64> symbols_;
};

}  // namespace tegula::device
