// Goes through a call's steps without touching any tensor, to learn what memory a run needs.
#pragma once

#include "capi/workspace.h"
#include "runtime/executable.h"

namespace tegula::capi {

/// Stands for a size that depends on tensor data.
inline constexpr int64_t kUnknownSize = -1;

class Rehearsal {
 public:
  struct Output {
    DType dtype;
    std::vector<int64_t> shape;
  };

  /// Makes the kernels ready for the device, and raises the faults that no data could avoid.
  Rehearsal(const Executable& executable, std::span<const int64_t> symbols, const Host& host);

  /// The value of `e` at the end of a run, or kUnknownSize.
  int64_t size_of(const ir::Expr& e) const { return value_of(e).value_or(kUnknownSize); }
  const std::vector<Output>& outputs() const { return outputs_; }
  /// Leaves out the blocks whose sizes depend on tensor data.
  size_t workspace_bytes() const { return workspace_.peak_bytes(); }

 private:
  std::optional<int64_t> value_of(const ir::Expr& e) const;
  size_t take(size_t bytes);

  void rehearse(const StepList& steps);
  void rehearse_unsure(const StepList& steps);
  void rehearse(const step::Allocate& step);
  void rehearse(const step::Release& step);
  void rehearse(const step::Launch& step);
  void rehearse(const step::Bind& step) { symbols_are_known_[step.symbol] = false; }
  void rehearse(const step::Require& step);
  void rehearse(const step::Print& /*step*/) {}
  void rehearse(const step::Loop& step);
  void rehearse(const step::When& step);

  const Executable& executable_;
  const Host& host_;
  std::vector<int64_t> symbols_;
  std::vector<bool> symbols_are_known_;
  /// By slot. All are aligned, since a library takes only such matrices, and needs the most memory.
  std::vector<void*> addresses_;
  std::vector<std::optional<size_t>> offsets_;
  Workspace workspace_{INT64_MAX};
  std::vector<Output> outputs_;
  /// Whether a run that gets this far without a fault takes the present step.
  bool is_sure_ = true;
};

}  // namespace tegula::capi
