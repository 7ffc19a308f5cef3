#include "runtime/executable.h"

#include <algorithm>
#include <utility>

#include "cuda/device.h"
#include "runtime/messages.h"
#include "runtime/recorder.h"
#include "runtime/stats.h"
#include "support/debug.h"
#include "support/fail.h"
#include "support/float_environment.h"

namespace tegula {
namespace {

/// One call. Workspace that is still held at its end, because a step failed, is released.
class Runner {
 public:
  Runner(const Executable& executable, std::span<const ir::ArrayView> arrays, int64_t* symbols,
         Host& host)
      : executable_(executable),
        script_(executable.script()),
        symbols_(symbols),
        host_(host),
        slots_(script_.slot_count) {
    for (size_t i = 0; i < slots_.size(); ++i)
      slots_[i] = i < arrays.size() ? arrays[i].data : nullptr;
  }
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() {
    for (void* block : slots_.span().subspan(script_.first_temporary)) {
      if (block != nullptr) host_.release_workspace(block);
    }
  }

  void run(const StepList& steps) {
    for (const Step& step : steps) std::visit(*this, step.action);
  }

  void operator()(const step::Allocate& step) {
    SmallBuffer<int64_t, ir::kMaxRank> shape;
    for (const ir::Expr& size : step.shape) shape.append() = evaluate(size);
    const size_t bytes = byte_count(step.dtype, shape.span());
    slots_[step.slot] =
        step.slot < script_.first_temporary
            ? host_.allocate_output(step.slot - script_.first_output, step.dtype, shape.span())
            : host_.allocate_workspace(bytes);
  }

  void operator()(const step::Release& step) {
    host_.release_workspace(std::exchange(slots_[step.slot], nullptr));
  }

  void operator()(const step::Launch& step) {
    const codegen::KernelCode& code = script_.kernels[step.kernel];
    const codegen::Kernel& kernel = executable_.kernel(step.kernel);
    EvaluatedLaunch evaluated(executable_, step.kernel, slots_.data(), symbols_, host_);
    codegen::Launch& launch = evaluated.launch;
    if (launch.iterations <= 0) return;
    std::optional<MessageLog> log;
    if (code.log_parameter && !host_.is_quiet())
      evaluated.parameters[*code.log_parameter] = log.emplace(host_).address();
    const bool may_need_memory = launch.scratch_bytes > 0 || code.plain_matmul;
    const size_t bytes = may_need_memory ? kernel.workspace_bytes(launch) : 0;
    if (bytes > 0) launch.workspace = host_.allocate_workspace(bytes);
    const auto release = [&](void* block) { host_.release_workspace(block); };
    const std::unique_ptr<void, decltype(release)> owner(launch.workspace, release);
    host_.before_launch();
    count_launches(1);
    const codegen::Status status =
        Recorder::is_any_on() ? Recorder::launch(script_, step.kernel, kernel, launch, symbols_)
                              : kernel.launch(launch);
    if (log) log->drain(code.prints);
    if (status.check != 0) code.checks.at(status.check - 1).raise(status.values);
  }

  void operator()(const step::Bind& step) {
    const char* address =
        static_cast<char*>(slots_[step.slot]) + evaluate(step.offset) * itemsize(int64);
    int64_t& value = symbols_[step.symbol];
    if (host_.stream().device.is_cuda()) {
      host_.before_launch();
      cuda::copy(host_.stream(), &value, address, sizeof value);
    } else {
      value = static_cast<int64_t>(ir::read_element(address, int64));
    }
  }

  void operator()(const step::Require& step) { step.enforce(symbols_); }
  void operator()(const step::Print& step) { print_slots(step, slots_.data(), symbols_, host_); }

  void operator()(const step::Loop& step) {
    for (int64_t i = 0, count = evaluate(step.count); i < count; ++i) {
      if (step.counter) symbols_[*step.counter] = i;
      run(step.body);
    }
  }

  void operator()(const step::When& step) {
    if (evaluate(step.condition) != 0) run(step.body);
  }

 private:
  int64_t evaluate(const ir::Expr& e) const { return ir::evaluate(e, symbols_); }

  const Executable& executable_;
  const Script& script_;
  int64_t* symbols_;
  Host& host_;
  SmallBuffer<void*, 256> slots_;
};

std::vector<ir::ExprTape> launch_values_of(const Script& script) {
  std::vector<ir::ExprTape> tapes;
  for (const codegen::KernelCode& code : script.kernels) {
    std::vector<ir::Expr> exprs = code.parameters;
    exprs.insert(exprs.end(), {code.iterations, code.scratch_bytes, code.iteration_work});
    tapes.emplace_back(exprs);
  }
  return tapes;
}

}  // namespace

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  int64_t bytes = itemsize(dtype);
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) {
      fail(ErrorKind::Memory, "cannot allocate ", dtype, "[", join(shape),
           "]: it does not fit an address space");
    }
  }
  return bytes;
}

EvaluatedLaunch::EvaluatedLaunch(const Executable& executable, size_t kernel, void* const* slots,
                                 const int64_t* symbols, const Host& host)
    : parameters(executable.launch_values_[kernel].size()) {
  for (const int slot : executable.script_.kernels[kernel].buffers) buffers.append() = slots[slot];
  executable.launch_values_[kernel].evaluate(symbols, parameters.data());
  const std::span<const int64_t> sizes = parameters.span().last(3);
  launch = {.buffers = buffers.data(),
            .parameters = parameters.data(),
            .iterations = sizes[0],
            .scratch_bytes = sizes[1],
            .iteration_work = sizes[2],
            .stream = host.stream(),
            .most_threads = host.most_threads(),
            .repeatable = host.wants_repeatable()};
}

Executable::Executable(const ir::Program& traced, const codegen::Backend& backend)
    : Executable(traced, backend, backend.pipeline()) {}

Executable::Executable(const ir::Program& traced, const codegen::Backend& backend,
                       std::span<const passes::Pass> passes) {
  const DefaultFloatEnvironment environment;
  const ir::Program program = passes::run_passes(traced.fork(), passes);
  std::vector<codegen::KernelCode> codes;
  {
    const DebugTimer timer("emit");
    ir::for_each_node(program.body, [&](const ir::Node& node) {
      if (node.op != ir::Op::Parallel) return;
      codes.push_back(backend.emit(program, node));
      if (debug_enabled(DebugLevel::Source))
        debug_print(text("kernel ", codes.size() - 1, ":\n", codes.back().source));
    });
  }
  kernels_ = backend.build(codes);
  script_ = write_script(program, std::move(codes), backend.name());
  launch_values_ = launch_values_of(script_);
}

Executable::Executable(Script script, codegen::Kernels kernels)
    : script_(std::move(script)),
      kernels_(std::move(kernels)),
      launch_values_(launch_values_of(script_)) {}

void Executable::run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const {
  if (host.stream().device.is_cuda()) cuda::begin_call(host.stream(), arrays);
  Runner(*this, arrays, symbols, host).run(script_.steps);
}

}  // namespace tegula
