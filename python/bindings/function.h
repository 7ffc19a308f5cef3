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
        options_(options),
        traces_(options, is_ours ? kMostVariantsOfOurs : kMostVariants) {}
  Function(std::string name, Parameters parameters, const JitOptions& options, NativeBody native,
           bool is_operator)
      : Function(std::move(name), std::move(parameters), options, /*is_ours=*/true) {
    native_ = std::move(native);
    is_operator_ = is_operator;
  }

  /// One with the same name, parameters and options, for a body that gets their values as a tuple.
  Function variation(bool ignores_gradients) const {
    Function other(name_, parameters_, options_, is_ours_);
    other.is_variation_ = true;
    other.ignores_gradients_ = ignores_gradients;
    other.is_operator_ = is_operator_;
    return other;
  }

  /// Tegula's own code depends on no Python state, so it is not watched.
  bool is_ours() const { return is_ours_; }

  /// A variation that takes a key for random numbers last.
  Function keyed() const {
    Function other = variation(/*ignores_gradients=*/false);
    other.parameters_.list.push_back({nb::str("key")});
    return other;
  }
  bool ignores_gradients() const { return ignores_gradients_; }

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
  JitOptions options_;
  NativeBody native_;
  /// It is one of `tg.nn`.
  bool is_operator_ = false;
  bool is_variation_ = false;
  bool ignores_gradients_ = false;
  /// A trace has asked for PyTorch's random numbers, so each call draws a key.
  bool draws_ = false;
  GivesViews gives_views_ = nullptr;
  Traces traces_;
  Retracing retracing_;
  bool shares_torch_memory_ = false;
};

}  // namespace tegula::python
