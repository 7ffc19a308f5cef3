#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "tegula/ops.h"
#include "tegula/step.h"

namespace tegula {

class Constants;
class Dispatcher;
class Variant;

struct Kernel {
  std::string source;
  /// The cubin; empty for the CPU.
  std::string binary;
};

/// The arguments of a call: tensors, and scalars, which are all run-time values. To specialise on
/// a value, capture it in the function or ask the Scalar for it.
using Arguments = OperandList;

/// A function compiled for one kind of call.
class Plan {
 public:
  /// Throws if the arguments are not of that kind.
  std::vector<Tensor> call(const Arguments& arguments) const;
  template <typename... Args>
  std::vector<Tensor> operator()(const Args&... arguments) const {
    return call({Operand(arguments)...});
  }

  /// What a call with these arguments would run, in order. Nothing is run, and a plan for a named
  /// target takes host arrays, so this needs no GPU.
  std::vector<PlanStep> steps_for(const Arguments& arguments) const;
  template <typename... Args>
  std::vector<PlanStep> steps(const Args&... arguments) const {
    return steps_for({Operand(arguments)...});
  }

  /// Leaves out those that serve only other sizes than the ones it was compiled for.
  std::vector<Kernel> kernels() const;
  /// One for each argument and each result. Only Python's exports have names; the rest are empty.
  const std::vector<std::string>& argument_names() const { return argument_names_; }
  const std::vector<std::string>& result_names() const { return result_names_; }
  /// What each kernel fuses and moves, why it is apart from the others, and why this plan was
  /// needed.
  std::string explain() const;
  /// Writes one HTML page with the source, the graph, the IR after each pass and the generated
  /// code.
  void report(const std::string& path) const;

  /// Writes the plan to a folder, which is created if need be. An earlier export there is replaced,
  /// and other files are left alone.
  void export_to(const std::string& folder) const;
  /// Opens an export, of Python's or of C++'s. This needs no compiler and no kernel cache.
  static Plan load(const std::string& folder);
  /// Puts an exported model's state, such as its KV cache, back as it was loaded. Copies of a plan
  /// share their state, and their calls take turns.
  void reset_state() const;

 private:
  friend class Function;
  Plan(std::shared_ptr<const Variant> variant, std::string argument_kinds, const int64_t* symbols);

  std::shared_ptr<const Variant> variant_;
  std::string argument_kinds_;
  std::vector<std::string> argument_names_;
  std::vector<std::string> result_names_;
  std::vector<size_t> kernels_;
  std::shared_ptr<Constants> constants_;
};

/// How results lie in memory, but for those of `with_dim_order`.
enum class ResultOrder : uint8_t {
  Contiguous,
  Keep,  ///< dense, with the dims in the order of the arguments that each result comes from
};

struct JitOptions {
  /// True makes all sizes run-time values, false none. By default leading sizes are run-time
  /// values, and a last size is a constant for its first four values.
  std::optional<bool> dynamic = {};
  ResultOrder order = ResultOrder::Contiguous;
  /// Times each new kernel's best few schedules on copies of the arguments, and keeps the winner in
  /// the kernel cache. No result changes.
  bool tune = false;
};

/// A traced function. Copies share their compiled kernels; all methods are safe from many threads.
class Function {
 public:
  using Body = std::function<std::vector<Operand>(const Arguments&)>;

  explicit Function(Body body, JitOptions options = {});

  /// Compiles if needed, and runs. Inside another jit function, it is inlined.
  std::vector<Tensor> call(const Arguments& arguments) const;
  /// Runs in the calculator.
  std::vector<Tensor> call_reference(const Arguments& arguments) const;
  /// Compares each pass and the compiled code with the calculator; throws ErrorKind::Verify.
  void call_verify(const Arguments& arguments) const;
  /// `target` is "cpu", or as "cuda:sm_90", which needs no GPU. By default it is the arguments'.
  Plan compile_for(const Arguments& arguments, const std::string& target = "") const;

  template <typename... Args>
  std::vector<Tensor> operator()(const Args&... arguments) const {
    return call({Operand(arguments)...});
  }
  template <typename... Args>
  std::vector<Tensor> reference(const Args&... arguments) const {
    return call_reference({Operand(arguments)...});
  }
  template <typename... Args>
  void verify(const Args&... arguments) const {
    call_verify({Operand(arguments)...});
  }
  template <typename... Args>
  Plan compile(const Args&... arguments) const {
    return compile_for({Operand(arguments)...});
  }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

namespace detail {

void require_argument_count(const Arguments& arguments, size_t count);
const Tensor& argument_as(const Arguments& arguments, size_t position, const Tensor* /*tag*/);
const Scalar& argument_as(const Arguments& arguments, size_t position, const Scalar* /*tag*/);

template <typename Result>
std::vector<Operand> operands_of(const Result& result) {
  if constexpr (std::is_convertible_v<Result, Operand>) {
    return {result};
  } else if constexpr (std::is_same_v<Result, ValuesAndIndices>) {
    return {result.values, result.indices};
  } else if constexpr (requires { result.begin(); }) {
    return {result.begin(), result.end()};
  } else {
    return std::apply([](const auto&... parts) { return std::vector<Operand>{parts...}; }, result);
  }
}

template <typename Result, typename... Parameters>
Function::Body body_of(std::function<Result(Parameters...)> function) {
  return [function](const Arguments& arguments) {
    require_argument_count(arguments, sizeof...(Parameters));
    return [&]<size_t... Position>(std::index_sequence<Position...>) -> std::vector<Operand> {
      const auto invoke = [&] {
        return function(argument_as(arguments, Position,
                                    static_cast<const std::decay_t<Parameters>*>(nullptr))...);
      };
      if constexpr (std::is_void_v<Result>) {
        invoke();
        return {};
      } else {
        return operands_of(invoke());
      }
    }(std::index_sequence_for<Parameters...>());
  };
}

}  // namespace detail

/// Traces `function`, whose parameters are Tensors and Scalars. It may return nothing, one of
/// those, or a tuple, pair, array or vector of them.
template <typename Callable>
Function jit(Callable function, JitOptions options = {}) {
  return Function(detail::body_of(std::function(std::move(function))), options);
}

}  // namespace tegula
