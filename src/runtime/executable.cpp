#include "runtime/executable.h"

#include <algorithm>
#include <utility>

#include "cuda/device.h"
#include "runtime/messages.h"
#include "runtime/stats.h"
#include "support/debug.h"
#include "support/fail.h"
#include "support/small_buffer.h"

namespace tegula {

using ir::Buffer;
using ir::Node;
using ir::Op;

namespace {

/// The address of each buffer during one call. Workspace that is still held at the end, because a
/// step failed, is released.
class Pointers {
 public:
  Pointers(const ir::Program& program, Host& host)
      : program_(program), host_(host), pointers_(program.buffers.size()) {
    std::ranges::fill(pointers_.span(), nullptr);
  }
  Pointers(const Pointers&) = delete;
  Pointers& operator=(const Pointers&) = delete;
  ~Pointers() {
    for (size_t id = 0; id < pointers_.size(); ++id) {
      if (pointers_[id] != nullptr && program_.buffers[id].kind == Buffer::Kind::Temporary)
        host_.release_workspace(pointers_[id]);
    }
  }

  void** data() const { return pointers_.data(); }

 private:
  const ir::Program& program_;
  Host& host_;
  SmallBuffer<void*, 64> pointers_;
};

[[noreturn]] void raise_fault(const Node& node, std::span<const int64_t> values) {
  fail(node.fault.kind,
       node.origin->describe(node.fault.filled(node.map.index.empty() ? values.first(0) : values)));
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

Executable::Executable(const ir::Program& traced, const codegen::Backend& backend)
    : Executable(traced, backend, backend.pipeline()) {}

Executable::Executable(const ir::Program& traced, const codegen::Backend& backend,
                       std::span<const passes::Pass> passes)
    : target_(backend.name()), program_(passes::run_passes(traced.fork(), passes)) {
  {
    const DebugTimer timer("emit");
    ir::for_each_node(program_.body, [&](const Node& node) {
      if (node.op != Op::Parallel) return;
      codes_.push_back(backend.emit(program_, node));
      if (debug_enabled(DebugLevel::Source))
        debug_print(text("kernel ", codes_.size() - 1, ":\n", codes_.back().source));
    });
  }
  kernels_ = backend.build(codes_);
  steps_ = plan_steps(program_, codes_);
  for (int id = 0; id < static_cast<int>(program_.buffers.size()); ++id) {
    if (program_.buffers[id].kind == Buffer::Kind::Argument) argument_buffers_.push_back(id);
  }
}

void Executable::launch(int kernel, void* const* pointers, const int64_t* symbols,
                        Host& host) const {
  const codegen::KernelCode& code = codes_[kernel];
  const int64_t iterations = ir::evaluate(code.iterations, symbols);
  if (iterations <= 0) return;
  SmallBuffer<void*, 32> buffers;
  SmallBuffer<int64_t, 32> parameters;
  for (const int buffer : code.buffers) buffers.append() = pointers[buffer];
  for (const ir::Expr& parameter : code.parameters)
    parameters.append() = ir::evaluate(parameter, symbols);
  std::optional<MessageLog> log;
  if (code.log_parameter && !host.is_quiet())
    parameters[*code.log_parameter] = log.emplace(host).address();
  codegen::Launch launch{buffers.data(),
                         parameters.data(),
                         iterations,
                         ir::evaluate(code.scratch_bytes, symbols),
                         ir::evaluate(code.iteration_work, symbols),
                         host.stream()};
  launch.repeatable = host.wants_repeatable();
  const bool may_need_memory = launch.scratch_bytes > 0 || code.plain_matmul;
  const size_t bytes = may_need_memory ? kernels_[kernel]->workspace_bytes(launch) : 0;
  if (bytes > 0) launch.workspace = host.allocate_workspace(bytes);
  const auto release = [&](void* block) { host.release_workspace(block); };
  const std::unique_ptr<void, decltype(release)> owner(launch.workspace, release);
  host.before_launch();
  count_launches(1);
  const codegen::Status status = kernels_[kernel]->launch(launch);
  if (log) log->drain(code.prints);
  if (status.check != 0) raise_fault(*code.checks.at(status.check - 1), status.values);
}

void Executable::run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const {
  if (host.stream().device.is_cuda()) cuda::begin_call(host.stream(), arrays);
  const Pointers owner(program_, host);
  void** pointers = owner.data();
  for (size_t i = 0; i < arrays.size(); ++i) pointers[argument_buffers_[i]] = arrays[i].data;
  run_steps(steps_, pointers, symbols, host);
}

void Executable::run_steps(const std::vector<Step>& steps, void** pointers, int64_t* symbols,
                           Host& host) const {
  for (const Step& step : steps) {
    switch (step.kind) {
      case Step::Kind::Allocate: {
        const Buffer& buffer = program_.buffers[step.index];
        SmallBuffer<int64_t, ir::kMaxRank> shape;
        for (const ir::Expr& size : buffer.shape) shape.append() = ir::evaluate(size, symbols);
        const size_t bytes = byte_count(buffer.dtype, shape.span());
        pointers[step.index] =
            buffer.kind == Buffer::Kind::Output
                ? host.allocate_output(buffer.position, buffer.dtype, shape.span())
                : host.allocate_workspace(bytes);
        break;
      }
      case Step::Kind::Release:
        host.release_workspace(std::exchange(pointers[step.index], nullptr));
        break;
      case Step::Kind::Launch: launch(step.index, pointers, symbols, host); break;
      case Step::Kind::Bind: {
        const ir::Expr offset =
            ir::dot(step.node->operands[0]->map.index, program_.buffers[step.index].strides);
        const char* address = static_cast<char*>(pointers[step.index]) +
                              ir::evaluate(offset, symbols) * itemsize(int64);
        int64_t& value = symbols[step.node->symbols[0].atom()->id];
        if (host.stream().device.is_cuda()) {
          host.before_launch();
          cuda::copy(host.stream(), &value, address, sizeof value);
        } else {
          value = static_cast<int64_t>(ir::read_element(address, int64));
        }
        break;
      }
      case Step::Kind::Require:
        if (ir::evaluate(step.node->condition, symbols) == 0) {
          std::vector<int64_t> values;
          for (const ir::Expr& value : step.node->map.index)
            values.push_back(ir::evaluate(value, symbols));
          raise_fault(*step.node, values);
        }
        break;
      case Step::Kind::Print: print_buffers(*step.node, pointers, symbols, host); break;
      case Step::Kind::Loop:
        for (int64_t i = 0, count = ir::evaluate(step.node->shape[0], symbols); i < count; ++i) {
          if (const ir::Atom* counter = step.node->symbols[0].atom()) symbols[counter->id] = i;
          run_steps(step.body, pointers, symbols, host);
        }
        break;
      case Step::Kind::When:
        if (ir::evaluate(step.node->condition, symbols) != 0)
          run_steps(step.body, pointers, symbols, host);
        break;
    }
  }
}

std::string Executable::explain() const {
  return text(codes_.size(), codes_.size() == 1 ? " kernel" : " kernels", " for ", target_, "\n",
              explain_steps(program_, codes_, steps_));
}

}  // namespace tegula
