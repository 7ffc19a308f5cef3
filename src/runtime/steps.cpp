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

/// Workspace lives from its first use to its last, and the allocator hands the block on. Outputs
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
    return {step::Allocate{slots_[buffer], program_.buffers[buffer].dtype,
                           program_.buffers[buffer].shape}};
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

  Step step_for(const Node& node, std::set<int>& used) {
    switch (node.op) {
      case Op::Parallel:
        for (int& buffer : script_.kernels[next_kernel_].buffers) buffer = use(buffer, used);
        return {step::Launch{next_kernel_++}};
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
