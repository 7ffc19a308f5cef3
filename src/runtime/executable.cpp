#include "runtime/executable.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "cuda/device.h"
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

[[noreturn]] void raise_fault(const Node& node) {
  fail(node.fault.kind, node.origin->describe(node.fault.message));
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
    for (const Node* node : program_.body) {
      if (node->op != Op::Parallel) continue;
      codes_.push_back(backend.emit(program_, *node));
      if (debug_enabled(DebugLevel::Source))
        debug_print(text("kernel ", codes_.size() - 1, ":\n", codes_.back().source));
    }
  }
  kernels_ = backend.build(codes_);
  plan_steps();
}

/// Workspace lives from its first use to its last, and the allocator hands the block on. Outputs
/// are allocated as early as their sizes are known, while the caller still holds its lock.
void Executable::plan_steps() {
  std::vector<Step> work;
  std::map<int, std::pair<size_t, size_t>> lifetimes;
  std::set<int> unbound;
  int kernel = 0;
  for (const Node* node : program_.body) {
    if (node->is_value()) continue;
    std::vector<int> used;
    if (node->op == Op::Parallel) {
      used = codes_[kernel].buffers;
      work.push_back({Step::Kind::Launch, kernel++, node});
    } else if (node->op == Op::Bind) {
      used = {node->operands[0]->buffer};
      unbound.insert(node->symbols[0].atom()->id);
      work.push_back({Step::Kind::Bind, used[0], node});
    } else {
      work.push_back({Step::Kind::Require, -1, node});
    }
    for (const int buffer : used) {
      lifetimes.try_emplace(buffer, work.size() - 1, 0).first->second.second = work.size() - 1;
    }
  }

  std::vector<std::vector<Step>> before(work.size() + 1);
  for (int id = 0; id < static_cast<int>(program_.buffers.size()); ++id) {
    const Buffer& buffer = program_.buffers[id];
    const auto life = lifetimes.find(id);
    if (buffer.kind == Buffer::Kind::Argument) argument_buffers_.push_back(id);
    if (buffer.kind == Buffer::Kind::Output) {
      const bool waits = std::ranges::any_of(buffer.shape, [&](const ir::Expr& size) {
        return ir::contains(size, [&](const ir::Atom& atom) {
          return atom.is_symbol() && unbound.contains(atom.id);
        });
      });
      const size_t first_use = life == lifetimes.end() ? work.size() : life->second.first;
      before[waits ? first_use : 0].push_back({Step::Kind::Allocate, id});
    }
    if (buffer.kind == Buffer::Kind::Temporary && life != lifetimes.end()) {
      before[life->second.first].push_back({Step::Kind::Allocate, id});
      std::vector<Step>& after = before[life->second.second + 1];
      after.insert(after.begin(), {Step::Kind::Release, id});
    }
  }
  for (size_t i = 0; i < before.size(); ++i) {
    steps_.insert(steps_.end(), before[i].begin(), before[i].end());
    if (i < work.size()) steps_.push_back(work[i]);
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
  codegen::Launch launch{buffers.data(),
                         parameters.data(),
                         iterations,
                         ir::evaluate(code.scratch_bytes, symbols),
                         ir::evaluate(code.iteration_work, symbols),
                         host.stream()};
  const size_t bytes = launch.scratch_bytes > 0 ? kernels_[kernel]->workspace_bytes(launch) : 0;
  if (bytes > 0) launch.workspace = host.allocate_workspace(bytes);
  const auto release = [&](void* block) { host.release_workspace(block); };
  const std::unique_ptr<void, decltype(release)> owner(launch.workspace, release);
  host.before_launch();
  count_launches(1);
  const int status = kernels_[kernel]->launch(launch);
  if (status != 0) raise_fault(*code.checks.at(status - 1));
}

void Executable::run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const {
  const bool on_gpu = host.stream().device.is_cuda();
  if (on_gpu) cuda::begin_call(host.stream(), arrays);
  const Pointers owner(program_, host);
  void** pointers = owner.data();
  for (size_t i = 0; i < arrays.size(); ++i) pointers[argument_buffers_[i]] = arrays[i].data;

  for (const Step& step : steps_) {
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
        if (on_gpu) {
          host.before_launch();
          cuda::copy(host.stream(), &value, address, sizeof value);
        } else {
          value = static_cast<int64_t>(ir::read_element(address, int64));
        }
        break;
      }
      case Step::Kind::Require:
        if (ir::evaluate(step.node->condition, symbols) == 0) raise_fault(*step.node);
        break;
    }
  }
}

std::string Executable::explain() const {
  const auto describe = [&](int id) {
    const Buffer& buffer = program_.buffers[id];
    const std::string name =
        buffer.kind == Buffer::Kind::Temporary
            ? text("temporary ", id)
            : text(buffer.kind == Buffer::Kind::Output ? "output " : "argument ", buffer.position);
    return text(name, " (", buffer.dtype, ir::format_shape(buffer.shape), ")");
  };
  std::string out =
      text(codes_.size(), codes_.size() == 1 ? " kernel" : " kernels", " for ", target_, "\n");
  for (const Step& step : steps_) {
    if (step.kind == Step::Kind::Bind)
      out += text("read ", step.node->symbols[0], " from ", describe(step.index), "\n");
    if (step.kind == Step::Kind::Require) out += text("check: ", step.node->fault.message, "\n");
    if (step.kind != Step::Kind::Launch) continue;
    std::set<int> reads;
    std::set<int> writes;
    std::map<int, std::vector<std::string>> ops_by_line;
    ir::for_each_node(step.node->body, [&](const Node& node) {
      if (node.buffer >= 0 && program_.buffers[node.buffer].kind != Buffer::Kind::Local) {
        (node.writes() ? writes : reads).insert(node.buffer);
      }
      if (!node.origin || (node.op != Op::Elementwise && node.op != Op::Reduce)) return;
      std::vector<std::string>& ops = ops_by_line[node.origin->line];
      if (std::ranges::count(ops, node.origin->op) == 0) ops.push_back(node.origin->op);
    });
    out +=
        text("kernel ", step.index, ": ", codes_[step.index].iterations, " parallel iterations\n");
    if (!reads.empty()) out += text("  reads ", join(reads, ", ", describe), "\n");
    for (const auto& [line, ops] : ops_by_line) out += text("  line ", line, ": ", join(ops), "\n");
    if (!writes.empty()) out += text("  writes ", join(writes, ", ", describe), "\n");
  }
  return out;
}

}  // namespace tegula
