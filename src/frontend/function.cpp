// The C++ front end.
#include <map>
#include <utility>

#include "export/folder.h"
#include "insight/report.h"
#include "jit/dispatcher.h"
#include "jit/plan_call.h"
#include "ops/common.h"
#include "runtime/arrays.h"
#include "runtime/devices.h"
#include "support/debug.h"
#include "support/files.h"
#include "tegula/jit.h"

namespace tegula {
namespace {

/// The arguments of one call, sorted into arrays and scalars.
class Call {
 public:
  explicit Call(const Arguments& arguments) {
    if (Trace::is_active())
      reject(ErrorKind::Trace,
             "inside a jit function another can be called, but not run, compiled or verified");
    for (const Operand& argument : arguments) {
      if (const Tensor* tensor = argument.tensor()) {
        if (tensor->is_traced()) Trace::require_current(tensor->state().trace.get(), "tensor");
        views_.push_back(view_of(arrays_.emplace_back(*tensor->state().array)));
        kinds_ += kTensorLetter;
      } else {
        scalars_.push_back(ops::expr_of(*argument.scalar()).constant_term());
        scalar_kinds_.push_back(argument.scalar()->state().kind);
        kinds_ += letter_of(scalar_kinds_.back());
      }
    }
  }

  const ArgumentKinds& kinds() const { return kinds_; }
  void bind(const Variant& plan, Constants* constants, const ArgumentKinds& kinds, PlanUse use) {
    views_ = bind_with_constants(plan, constants, kinds, kinds_, arguments(), symbols_, use);
  }
  ir::Arguments arguments() const { return {views_, scalars_}; }
  const int64_t* symbols() const { return symbols_.data(); }
  Stream stream() const { return current_stream(arguments().device()); }

  Dispatcher::EntryRef find(const Dispatcher& dispatcher) {
    return dispatcher.find(arguments(), symbols_);
  }

  Dispatcher::EntryRef trace(Dispatcher& dispatcher, const Function::Body& body,
                             const std::string& why_needed) {
    const auto tracer = [&](const std::vector<Tensor>& tensors,
                            const std::vector<Scalar>& scalars) {
      Arguments stand_ins;
      auto tensor = tensors.begin();
      auto scalar = scalars.begin();
      for (const char kind : kinds_)
        stand_ins.push_back(kind == kTensorLetter ? Operand(*tensor++) : Operand(*scalar++));
      return Dispatcher::Returned{body(stand_ins)};
    };
    return dispatcher.trace(arguments(), scalar_kinds_, tracer, symbols_, why_needed);
  }

  void compile(const Variant& variant) const {
    if (variant.is_compiled()) return;
    variant.compile(arguments(), stream(), [](int done, int total, const std::string& remark) {
      debug_print(text("tuning ", done, "/", total, " ", remark));
    });
  }

  std::vector<Tensor> run(const Variant& variant) {
    compile(variant);
    ArrayHost host(stream());
    variant.run(views_, symbols_.data(), host);
    return results(variant, host);
  }

  std::vector<Tensor> calculate(const Variant& variant) {
    ArrayHost host(stream());
    variant.calculate(views_, symbols_, host);
    return results(variant, host);
  }

 private:
  std::vector<Tensor> results(const Variant& variant, const ArrayHost& host) const {
    const std::vector<Array> arrays = host.results(variant.traced(), arrays_, symbols_.data());
    return {arrays.begin(), arrays.end()};
  }

  ArgumentKinds kinds_;
  std::vector<Array> arrays_;
  std::vector<ir::ArrayView> views_;
  std::vector<int64_t> scalars_;
  std::vector<ir::ScalarKind> scalar_kinds_;
  Symbols symbols_;
};

}  // namespace

struct Function::State {
  Body body;
  JitOptions options;
  std::mutex mutex = {};
  std::map<std::string, Dispatcher> dispatchers = {};
  /// By the argument that caused them.
  std::map<size_t, int> retraces = {};
  bool has_warned = false;

  std::shared_ptr<const Variant> select(Call& call) {
    std::unique_lock lock(mutex);
    Dispatcher& dispatcher = dispatchers.try_emplace(call.kinds(), options).first->second;
    lock.unlock();
    if (const Dispatcher::EntryRef found = call.find(dispatcher)) return found->variant;
    const Misfit misfit = why_none_fits(dispatcher, call.kinds(), call.arguments());
    const std::shared_ptr<const Variant> variant =
        call.trace(dispatcher, body, misfit.reason)->variant;
    if (misfit.argument) count_retrace(*misfit.argument, variant->traced().program);
    return variant;
  }

  void count_retrace(size_t argument, const ir::Program& program) {
    const std::lock_guard lock(mutex);
    if (++retraces[argument] < kRetracesBeforeWarning || std::exchange(has_warned, true)) return;
    // A function has neither a name nor a line, but its ops do.
    ir::Origin origin = program.body.empty() ? ir::Origin() : *program.body.back()->origin;
    origin.op = "jit";
    debug_print(origin.describe(text(
        "a function ",
        retracing_warning(text("argument ", argument),
                          "Compute with the Scalar or the size itself, rather than its value"))));
  }
};

Function::Function(Body body, JitOptions options) : state_(new State{std::move(body), options}) {}

std::vector<Tensor> Function::call(const Arguments& arguments) const {
  if (!Trace::is_active()) {
    Call call(arguments);
    return call.run(*state_->select(call));
  }
  std::vector<Tensor> results;
  for (const Operand& result : state_->body(arguments)) {
    const Scalar* scalar = result.scalar();
    results.push_back(
        scalar == nullptr
            ? *result.tensor()
            : cast(result, scalar->is_float() ? float64 : ops::default_dtype(*scalar)));
  }
  return results;
}

std::vector<Tensor> Function::call_reference(const Arguments& arguments) const {
  Call call(arguments);
  return call.calculate(*state_->select(call));
}

void Function::call_verify(const Arguments& arguments) const {
  Call call(arguments);
  const std::shared_ptr<const Variant> variant = state_->select(call);
  if (variant->is_tuned()) call.compile(*variant);
  variant->verify(call.arguments(), call.stream());
}

Plan Function::compile_for(const Arguments& arguments, const std::string& target) const {
  Call call(arguments);
  std::shared_ptr<const Variant> variant = state_->select(call);
  if (!target.empty()) variant = variant->retargeted(target);
  call.compile(*variant);
  return {variant, call.kinds(), call.symbols()};
}

Plan::Plan(std::shared_ptr<const Variant> variant, std::string argument_kinds,
           const int64_t* symbols)
    : variant_(std::move(variant)),
      argument_kinds_(std::move(argument_kinds)),
      argument_names_(argument_kinds_.size()),
      result_names_(variant_->traced().results.size()),
      kernels_(variant_->kernels_for(symbols)) {}

std::vector<Tensor> Plan::call(const Arguments& arguments) const {
  Call call(arguments);
  call.bind(*variant_, constants_.get(), argument_kinds_, PlanUse::Run);
  const auto turn = take_turn(constants_.get());
  return call.run(*variant_);
}

std::vector<PlanStep> Plan::steps_for(const Arguments& arguments) const {
  Call call(arguments);
  call.bind(*variant_, constants_.get(), argument_kinds_, PlanUse::Preview);
  return variant_->steps(call.symbols(), call.arguments().device());
}

std::vector<Kernel> Plan::kernels() const {
  std::vector<Kernel> kernels;
  const Executable& executable = variant_->executable();
  const std::vector<codegen::KernelCode>& codes = executable.script().kernels;
  for (const size_t i : kernels_) {
    kernels.push_back({codes[i].source, std::string(executable.kernel(i).binary())});
  }
  return kernels;
}

std::string Plan::explain() const { return variant_->explain(); }

void Plan::report(const std::string& path) const {
  write_report(*variant_, path, [](const std::string& file) { return read_file(file); });
}

void Plan::export_to(const std::string& folder) const {
  write_export({variant_, argument_kinds_, {argument_names_, result_names_}, constants_}, folder);
}

Plan Plan::load(const std::string& folder) {
  LoadedPlan loaded = load_export(folder);
  Plan plan(std::move(loaded.variant), std::move(loaded.argument_kinds), nullptr);
  plan.argument_names_ = std::move(loaded.names.arguments);
  plan.result_names_ = std::move(loaded.names.results);
  plan.constants_ = std::move(loaded.constants);
  return plan;
}

void Plan::reset_state() const {
  if (constants_) constants_->reset_state();
}

namespace detail {

void require_argument_count(const Arguments& arguments, size_t count) {
  if (arguments.size() == count) return;
  fail(ErrorKind::Type, "[jit] the function takes ", count, " arguments, got ", arguments.size());
}

const Tensor& argument_as(const Arguments& arguments, size_t position, const Tensor* /*tag*/) {
  const Tensor* tensor = arguments[position].tensor();
  if (tensor == nullptr)
    fail(ErrorKind::Type, "[jit] argument ", position, " must be a tensor, got a scalar");
  return *tensor;
}

const Scalar& argument_as(const Arguments& arguments, size_t position, const Scalar* /*tag*/) {
  const Scalar* scalar = arguments[position].scalar();
  if (scalar == nullptr)
    fail(ErrorKind::Type, "[jit] argument ", position, " must be a scalar, got a tensor");
  return *scalar;
}

}  // namespace detail
}  // namespace tegula
