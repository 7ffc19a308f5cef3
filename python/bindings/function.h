// The object behind `@tg.jit` and behind every op.
#pragma once

#include "parameters.h"
#include "retracing.h"
#include "traces.h"

namespace tegula::python {

class Function {
 public:
  /// Gets the value of each parameter, with stand-ins for the arrays.
  using NativeBody = std::function<nb::object(std::span<const nb::object>)>;

  /// The function is the Python object's `__wrapped__`.
  Function(std::string name, Parameters parameters, const JitOptions& options, bool is_ours)
      : name_(std::move(name)),
        parameters_(std::move(parameters)),
        is_ours_(is_ours),
        traces_(options, is_ours ? kMostVariantsOfOurs : kMostVariants) {}
  Function(std::string name, Parameters parameters, const JitOptions& options, NativeBody native,
           bool is_differentiable)
      : Function(std::move(name), std::move(parameters), options, /*is_ours=*/true) {
    native_ = std::move(native);
    is_differentiable_ = is_differentiable;
  }

  /// Tegula's own code depends on no Python state, so it is not watched.
  bool is_ours() const { return is_ours_; }

  /// Says, from the values of the parameters, whether a call gives views of its first.
  using GivesViews = bool (*)(std::span<PyObject* const>);
  void set_gives_views(GivesViews test) { gives_views_ = test; }

  void traverse(Visitor& visit) const;
  void clear();
  void take_workspace_from_torch() { shares_torch_memory_ = true; }

 private:
  friend class Call;

  /// An op serves every place in a program that calls it.
  static constexpr size_t kMostVariantsOfOurs = 8 * kMostVariants;

  std::string name_;
  Parameters parameters_;
  bool is_ours_;
  NativeBody native_;
  /// A call on tensors that need gradients goes to `tegula.torch`.
  bool is_differentiable_ = false;
  GivesViews gives_views_ = nullptr;
  Traces traces_;
  Retracing retracing_;
  bool shares_torch_memory_ = false;
};

}  // namespace tegula::python
