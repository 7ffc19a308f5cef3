#include "runtime/steps.h"

#include <algorithm>
#include <map>
#include <set>

#include "runtime/explain.h"

namespace tegula {

using ir::Buffer;
using ir::Node;
using ir::Op;

namespace {

/// A temporary lives from its first use to its last, and then its memory is handed on. Outputs
/// are allocated as early as their sizes are known, while the caller still holds its lock. A buffer
/// may carry state through a loop, so it is allocated in a body only if its size is made there.
class Planner {
 public:
  Planner(const ir::Program& program, Script& script)
      : program_(program), script_(script), slots_(program.buffers.size(), -1) {}

  void run() {
    script_.first_output = add_slots(Buffer::Kind::Argument);
    script_.first_temporary = add_slots(Buffer::Kind::Output);
    std::set<int> outer_buffers;
    script_.steps = plan(program_.body, nullptr, outer_buffers);
  }

 private:
  /// Numbers the buffers of one kind by their positions. Returns the next free slot.
  int add_slots(Buffer::Kind kind) {
    const int first = script_.slot_count;
    for (size_t id = 0; id < slots_.size(); ++id) {
      if (program_.buffers[id].kind != kind) continue;
      slots_[id] = first + program_.buffers[id].position;
      ++script_.slot_count;
    }
    return script_.slot_count;
  }

  /// A temporary gets its slot when it is first used.
  int use(int buffer, std::set<int>& used) {
    used.insert(buffer);
    if (slots_[buffer] < 0) slots_[buffer] = script_.slot_count++;
    return slots_[buffer];
  }

  Step allocation(int buffer) const {
    const Buffer& memory = program_.buffers[buffer];
    step::Allocate step{slots_[buffer], memory.dtype, memory.shape};
    if (memory.kind == Buffer::Kind::Output) step.order = ir::canonical_order(memory.order);
    return {std::move(step)};
  }

  /// Adds the buffers that `block` uses but does not own to `outer_buffers`.
  StepList plan(const ir::Block& block, const Node* region, std::set<int>& outer_buffers) {
    std::set<int> symbols;
    if (region != nullptr && region->op == Op::Loop && region->symbols[0].atom() != nullptr)
      symbols.insert(region->symbols[0].atom()->id);
    StepList work;
    std::map<int, std::pair<size_t, size_t>> lifetimes;
    for (const Node* node : block) {
      if (node->is_value()) continue;
      if (node->op == Op::Bind) symbols.insert(node->symbols[0].atom()->id);
      std::set<int> used;
      work.push_back(step_for(*node, used));
      for (const int buffer : used)
        lifetimes.try_emplace(buffer, work.size() - 1, 0).first->second.second = work.size() - 1;
    }
    const auto is_sized_here = [&](const Buffer& buffer) {
      return std::ranges::any_of(buffer.shape, [&](const ir::Expr& size) {
        return ir::contains(size, [&](const ir::Atom& atom) {
          return atom.is_symbol() && symbols.contains(atom.id);
        });
      });
    };

    std::vector<StepList> before(work.size() + 1);
    for (int id = 0; region == nullptr && id < static_cast<int>(program_.buffers.size()); ++id) {
      if (program_.buffers[id].kind != Buffer::Kind::Output) continue;
      const size_t first_use = lifetimes.contains(id) ? lifetimes[id].first : work.size();
      before[is_sized_here(program_.buffers[id]) ? first_use : 0].push_back(allocation(id));
    }
    for (const auto& [id, life] : lifetimes) {
      const Buffer& buffer = program_.buffers[id];
      if (region != nullptr && !is_sized_here(buffer)) {
        outer_buffers.insert(id);
      } else if (buffer.kind == Buffer::Kind::Temporary) {
        before[life.first].push_back(allocation(id));
        before[life.second + 1].insert(before[life.second + 1].begin(),
                                       {step::Release{slots_[id]}});
      }
    }
    StepList steps;
    for (size_t i = 0; i < before.size(); ++i) {
      steps.insert(steps.end(), before[i].begin(), before[i].end());
      if (i < work.size()) steps.push_back(std::move(work[i]));
    }
    return steps;
  }

  Step launch(int kernel, std::set<int>& used) {
    codegen::KernelCode& code = script_.kernels[kernel];
    for (int& buffer : code.buffers) buffer = use(buffer, used);
    return {step::Launch{kernel}};
  }

  Step offer(const Node& region, std::set<int>& used) {
    const int call = static_cast<int>(script_.library_calls.size());
    ir::LibraryCall::for_each_buffer(script_.library_calls.emplace_back(*region.library),
                                     [&](int& buffer) { buffer = use(buffer, used); });
    return {step::Library{call, plan(region.body, &region, used)}};
  }

  Step step_for(const Node& node, std::set<int>& used) {
    if (node.library) return offer(node, used);
    switch (node.op) {
      case Op::Batch:
      case Op::Parallel: return launch(next_kernel_++, used);
      case Op::Bind: {
        const Node& load = *node.operands[0];
        return {step::Bind{node.symbols[0].atom()->id, use(load.buffer, used),
                           ir::dot(load.map.index, program_.buffers[load.buffer].strides)}};
      }
      case Op::Print: {
        step::Print print{ir::printer_of(node)};
        for (const ir::Value load : node.operands) {
          print.slots.push_back(use(load->buffer, used));
          print.shapes.push_back(load->shape);
        }
        return {std::move(print)};
      }
      case Op::Require:
        return {step::Require{node.condition, codegen::check_of(node), node.map.index}};
      case Op::Loop: {
        const ir::Atom* counter = node.symbols[0].atom();
        return {step::Loop{counter != nullptr ? std::optional(counter->id) : std::nullopt,
                           node.shape[0], plan(node.body, &node, used)}};
      }
      default: return {step::When{node.condition, plan(node.body, &node, used)}};
    }
  }

  const ir::Program& program_;
  Script& script_;
  /// By buffer.
  std::vector<int> slots_;
  int next_kernel_ = 0;
};

}  // namespace

void step::Require::enforce(const int64_t* symbols) const {
  if (ir::evaluate(condition, symbols) != 0) return;
  std::vector<int64_t> shown;
  for (const ir::Expr& value : values) shown.push_back(ir::evaluate(value, symbols));
  check.raise(shown);
}

int step::Library::last_kernel() const {
  int kernel = -1;
  for (const Step& step : fallback) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) kernel = launch->kernel;
  }
  return kernel;
}

codegen::LibraryMatmul evaluate(const ir::LibraryCall& call, const int64_t* symbols) {
  const auto at = [&](size_t position) { return ir::evaluate(call.sizes[position], symbols); };
  const auto matrices = [&](size_t start) {
    return codegen::Matrices{nullptr, at(start + 1), at(start + 2), at(start + 3)};
  };
  return {call.a_dtype, call.b_dtype, call.result_dtype, call.allows_tf32, at(0),       at(1),
          at(2),        at(3),        matrices(4),       matrices(8),      matrices(12)};
}

void set_addresses(codegen::LibraryMatmul& matmul, const ir::LibraryCall& call, void* const* slots,
                   const int64_t* symbols) {
  const auto address = [&](const ir::LibraryCall::Vector& vector, DType dtype) {
    return static_cast<char*>(slots[vector.buffer]) +
           ir::evaluate(vector.start, symbols) * itemsize(dtype);
  };
  matmul.a.data = address({call.buffers[0], call.sizes[4]}, call.a_dtype);
  matmul.b.data = address({call.buffers[1], call.sizes[8]}, call.b_dtype);
  matmul.result.data = address({call.buffers[2], call.sizes[12]}, call.result_dtype);
  if (call.bias) matmul.bias = address(*call.bias, call.result_dtype);
  for (size_t k = 0; k < call.scales.size(); ++k)
    matmul.scales.at(k) = address(call.scales[k], float32);
}

Script write_script(const ir::Program& program, std::vector<codegen::KernelCode> codes,
                    std::string target) {
  Script script;
  script.target = std::move(target);
  script.kernels = std::move(codes);
  explain(program, script);
  Planner(program, script).run();
  return script;
}

}  // namespace tegula
