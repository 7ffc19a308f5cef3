// Goes through a call's steps without touching any tensor, to learn what a run would do.
#pragma once

#include "runtime/executable.h"

namespace tegula {

/// A subclass hears of the steps that a run would take, in order. Where tensor data decides whether
/// a body runs, or how often, it hears of that body once.
class Rehearsal {
 public:
  virtual ~Rehearsal() = default;

 protected:
  /// `symbols` comes from `Signature::bind`. A loop of more than `longest_loop` rounds is gone
  /// through once, as if its counter came from data.
  Rehearsal(const Executable& executable, const int64_t* symbols, const CallSettings& settings,
            int64_t longest_loop = INT64_MAX);

  void rehearse(const StepList& steps);

  /// Nothing if it depends on tensor data.
  std::optional<int64_t> value_of(const ir::Expr& e) const;
  bool are_known(std::span<const ir::Expr> exprs) const;
  /// Whether a run that gets this far without a fault takes the present step.
  bool is_sure() const { return is_sure_; }
  /// Whether each such run stops here.
  bool surely_fails(const step::Require& step) const;
  const int64_t* symbols() const { return symbols_.data(); }

  virtual void on_allocate(const step::Allocate& /*step*/) {}
  virtual void on_require(const step::Require& /*step*/) {}
  /// A Bind or a Print reads the slot.
  virtual void on_read(int /*slot*/) {}
  /// Not for a launch with no iterations. It has no addresses; and if data decides its iterations
  /// or its work, they are more than any device runs at once.
  virtual void on_launch(int /*kernel*/, const codegen::Launch& /*launch*/) {}
  /// The library suits the call, or may if `matmul` is null, when data decides its sizes. Returns
  /// whether to go through the kernels behind it.
  virtual bool on_library(int /*call*/, const codegen::LibraryMatmul* /*matmul*/) { return true; }

  const Executable& executable() const { return executable_; }
  const Script& script() const { return executable_.script(); }
  const CallSettings& settings() const { return settings_; }

 private:
  bool is_known(const ir::Expr& e) const;
  void forget(int symbol);

  void rehearse_unsure(const StepList& steps);
  void rehearse(const step::Allocate& step) { on_allocate(step); }
  void rehearse(const step::Release& /*step*/) {}
  void rehearse(const step::Launch& step);
  void rehearse(const step::Library& step);
  void rehearse(const step::Bind& step);
  void rehearse(const step::Require& step) { on_require(step); }
  void rehearse(const step::Print& step);
  void rehearse(const step::Loop& step);
  void rehearse(const step::When& step);

  const Executable& executable_;
  CallSettings settings_;
  int64_t longest_loop_;
  std::vector<int64_t> symbols_;
  /// By symbol. Empty while all are known.
  std::vector<bool> is_unknown_;
  bool is_sure_ = true;
};

}  // namespace tegula
