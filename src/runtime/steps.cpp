#include "runtime/steps.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/text.h"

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
  Planner(const ir::Program& program, const std::vector<codegen::KernelCode>& codes)
      : program_(program), codes_(codes) {}

  std::vector<Step> run() {
    std::set<int> outer_buffers;
    return plan(program_.body, nullptr, outer_buffers);
  }

 private:
  /// Adds the buffers that `block` uses but does not own to `outer_buffers`.
  std::vector<Step> plan(const ir::Block& block, const Node* region, std::set<int>& outer_buffers) {
    std::set<int> symbols;
    if (region != nullptr && region->op == Op::Loop && region->symbols[0].atom() != nullptr)
      symbols.insert(region->symbols[0].atom()->id);
    std::vector<Step> work;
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

    std::vector<std::vector<Step>> before(work.size() + 1);
    for (int id = 0; region == nullptr && id < static_cast<int>(program_.buffers.size()); ++id) {
      if (program_.buffers[id].kind != Buffer::Kind::Output) continue;
      const size_t first_use = lifetimes.contains(id) ? lifetimes[id].first : work.size();
      before[is_sized_here(program_.buffers[id]) ? first_use : 0].push_back(
          {Step::Kind::Allocate, id});
    }
    for (const auto& [id, life] : lifetimes) {
      const Buffer& buffer = program_.buffers[id];
      if (region != nullptr && !is_sized_here(buffer)) {
        outer_buffers.insert(id);
      } else if (buffer.kind == Buffer::Kind::Temporary) {
        before[life.first].push_back({Step::Kind::Allocate, id});
        before[life.second + 1].insert(before[life.second + 1].begin(), {Step::Kind::Release, id});
      }
    }
    std::vector<Step> steps;
    for (size_t i = 0; i < before.size(); ++i) {
      steps.insert(steps.end(), before[i].begin(), before[i].end());
      if (i < work.size()) steps.push_back(std::move(work[i]));
    }
    return steps;
  }

  Step step_for(const Node& node, std::set<int>& used) {
    switch (node.op) {
      case Op::Parallel:
        used.insert(codes_[next_kernel_].buffers.begin(), codes_[next_kernel_].buffers.end());
        return {Step::Kind::Launch, next_kernel_++, &node};
      case Op::Bind:
        used.insert(node.operands[0]->buffer);
        return {Step::Kind::Bind, node.operands[0]->buffer, &node};
      case Op::Print:
        for (const ir::Value load : node.operands) used.insert(load->buffer);
        return {Step::Kind::Print, -1, &node};
      case Op::Require: return {Step::Kind::Require, -1, &node};
      default:
        return {node.op == Op::Loop ? Step::Kind::Loop : Step::Kind::When, -1, &node,
                plan(node.body, &node, used)};
    }
  }

  const ir::Program& program_;
  const std::vector<codegen::KernelCode>& codes_;
  int next_kernel_ = 0;
};

}  // namespace

std::vector<Step> plan_steps(const ir::Program& program,
                             const std::vector<codegen::KernelCode>& codes) {
  return Planner(program, codes).run();
}

std::string explain_steps(const ir::Program& program, const std::vector<codegen::KernelCode>& codes,
                          const std::vector<Step>& steps, const std::string& indent) {
  const auto describe = [&](int id) {
    const Buffer& buffer = program.buffers[id];
    const std::string name =
        buffer.kind == Buffer::Kind::Temporary
            ? text("temporary ", id)
            : text(buffer.kind == Buffer::Kind::Output ? "output " : "argument ", buffer.position);
    return text(name, " (", buffer.dtype, ir::format_shape(buffer.shape), ")");
  };
  std::string out;
  const auto line = [&](const auto&... parts) { out += text(indent, parts..., "\n"); };
  for (const Step& step : steps) {
    if (step.kind == Step::Kind::Bind)
      line("read ", step.node->symbols[0], " from ", describe(step.index));
    if (step.kind == Step::Kind::Require) line("check: ", step.node->fault.message);
    if (step.kind == Step::Kind::Print) line(step.node->origin->op);
    if (step.kind == Step::Kind::Loop) line("repeat ", step.node->shape[0], " times:");
    if (step.kind == Step::Kind::When) line("when ", step.node->condition, ":");
    out += explain_steps(program, codes, step.body, indent + "  ");
    if (step.kind != Step::Kind::Launch) continue;
    std::set<int> reads;
    std::set<int> writes;
    std::map<int, std::vector<std::string>> ops_by_line;
    ir::for_each_node(step.node->body, [&](const Node& node) {
      if (node.buffer >= 0 && program.buffers[node.buffer].kind != Buffer::Kind::Local) {
        (node.writes() ? writes : reads).insert(node.buffer);
      }
      if (!node.origin ||
          (node.op != Op::Elementwise && !node.mixes_elements() && node.indices().empty()))
        return;
      std::vector<std::string>& ops = ops_by_line[node.origin->line];
      if (std::ranges::count(ops, node.origin->op) == 0) ops.push_back(node.origin->op);
    });
    line("kernel ", step.index, ": ", codes[step.index].iterations, " parallel iterations");
    if (codes[step.index].plain_matmul)
      line("  cuBLASLt stands in for it when the matmul is large");
    if (!reads.empty()) line("  reads ", join(reads, ", ", describe));
    for (const auto& [number, ops] : ops_by_line) line("  line ", number, ": ", join(ops));
    if (!writes.empty()) line("  writes ", join(writes, ", ", describe));
  }
  return out;
}

}  // namespace tegula
