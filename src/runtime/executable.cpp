#include "runtime/executable.h"

#include <algorithm>
#include <utility>

#include "ir/fixed_sizes.h"
#include "runtime/runner.h"
#include "support/debug.h"
#include "support/fail.h"
#include "support/float_environment.h"

namespace tegula {
namespace {

std::vector<ir::ExprTape> launch_values_of(const Script& script) {
  std::vector<ir::ExprTape> tapes;
  for (const codegen::KernelCode& code : script.kernels) {
    std::vector<ir::Expr> exprs = code.parameters;
    exprs.insert(exprs.end(), {code.iterations, code.scratch_bytes, code.iteration_work});
    tapes.emplace_back(exprs);
  }
  return tapes;
}

void for_each_launch(const ir::Block& steps, const std::function<void(const ir::Node&)>& visit) {
  for (const ir::Node* step : steps)
    step->is_launch() ? visit(*step) : for_each_launch(step->body, visit);
}

}  // namespace

std::optional<size_t> checked_byte_count(DType dtype, std::span<const int64_t> shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = itemsize(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) return std::nullopt;
  }
  return bytes;
}

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  if (const std::optional<size_t> bytes = checked_byte_count(dtype, shape)) return *bytes;
  fail(ErrorKind::Memory, "cannot allocate ", dtype, "[", join(shape),
       "]: it does not fit an address space");
}

EvaluatedLaunch::EvaluatedLaunch(const Executable& executable, size_t kernel,
                                 const int64_t* symbols, const CallSettings& settings)
    : buffers(executable.script_.kernels[kernel].buffers.size()),
      parameters(executable.launch_values_[kernel].size()) {
  executable.launch_values_[kernel].evaluate(symbols, parameters.data());
  const std::span<const int64_t> sizes = parameters.span().last(3);
  launch = {.code = &executable.script_.kernels[kernel],
            .buffers = buffers.data(),
            .parameters = parameters.data(),
            .iterations = sizes[0],
            .scratch_bytes = sizes[1],
            .iteration_work = sizes[2],
            .stream = settings.stream,
            .most_threads = settings.most_threads,
            .repeatable = settings.repeatable};
}

Executable::Executable(const ir::Program& traced, const codegen::Backend& backend)
    : Executable(traced, backend, backend.pipeline()) {}

Executable::Executable(const ir::Program& traced, const codegen::Backend& backend,
                       std::span<const passes::Pass> passes) {
  const DefaultFloatEnvironment environment;
  ir::Program program = passes::run_passes(traced.fork(), passes);
  std::vector<codegen::KernelCode> codes;
  {
    const DebugTimer timer("emit");
    for_each_launch(program.body, [&](const ir::Node& node) {
      const ir::FixedBuffers as_seen(program, node);
      codes.push_back(backend.emit(program, node));
      if (debug_enabled(DebugLevel::Source))
        debug_print(text("kernel ", codes.size() - 1, ":\n", codes.back().source));
    });
  }
  kernels_ = backend.build(codes);
  script_ = write_script(program, std::move(codes), backend.name());
  launch_values_ = launch_values_of(script_);
  script_.symbol_count = traced.symbol_count;
  planner_ = std::make_unique<const WorkspacePlanner>(script_);
  replays_ = Replays::make(script_);
}

Executable::Executable(Script script, codegen::Kernels kernels)
    : script_(std::move(script)),
      kernels_(std::move(kernels)),
      launch_values_(launch_values_of(script_)),
      planner_(std::make_unique<const WorkspacePlanner>(script_)),
      replays_(Replays::make(script_)) {}

void Executable::run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const {
  const CallSettings settings = host.settings();
  settings.engine.begin_call(settings.stream, arrays);
  if (!planner_->is_needed())
    return run_steps(*this, {arrays}, symbols, host, settings, {}, nullptr);
  const std::shared_ptr<const WorkspacePlan> plan = planner_->plan(*this, symbols, settings);
  const auto release = [&](void* block) { host.release_workspace(block); };
  const std::unique_ptr<void, decltype(release)> block(
      plan->bytes > 0 ? host.allocate_workspace(plan->bytes) : nullptr, release);
  run_steps(*this, {arrays}, symbols, host, settings, *plan, block.get());
}

WorkspacePlan Executable::plan_workspace(const int64_t* symbols,
                                         const CallSettings& settings) const {
  return planner_->plan_ahead(*this, symbols, settings);
}

void Executable::run(const ArrayLists& arrays, int64_t* symbols, Host& host,
                     const WorkspacePlan& plan, void* block) const {
  const CallSettings settings = host.settings();
  settings.engine.begin_call(settings.stream, arrays.first);
  run_steps(*this, arrays, symbols, host, settings, plan, block);
}

}  // namespace tegula
