#include "cuda/barriers.h"

#include <algorithm>

namespace tegula::cuda {

using namespace ir;

namespace {

/// The accesses since the last barrier, on any path.
using Pending = std::set<const Node*>;

class BarrierPlacer {
 public:
  BarrierPlacer(const Program& program, const std::function<bool(int)>& is_in_registers,
                const Copies& copies)
      : program_(program), is_in_registers_(is_in_registers), copies_(copies) {}

  std::set<const Node*> run(const Block& body) {
    Pending pending = walk(body, {});
    // A block's iterations share only their Local buffers, and atomics, which keep their order when
    // one block runs them all.
    std::erase_if(pending, [&](const Node* access) {
      return access->op != Op::Atomic &&
             program_.buffers[access->buffer].kind != Buffer::Kind::Local;
    });
    walk(body, pending);
    return std::move(barriers_);
  }

 private:
  Pending walk(const Block& block, Pending pending) {
    for (const Node* step : block) {
      if (step->op == Op::When) {
        pending.merge(walk(step->body, pending));
      } else if (step->op == Op::Loop) {
        walk_loop(*step, pending);
      } else if (step->op == Op::Bind || step->op == Op::Print) {
        perform(*step, step->operands, pending);
      } else if (step->op == Op::Sweep && !copies_.prefetched.contains(step)) {
        perform(*step, {step}, pending);
      }
    }
    return pending;
  }

  void walk_loop(const Node& loop, Pending& pending) {
    const auto found = copies_.pipelines.find(&loop);
    if (found != copies_.pipelines.end()) {
      const Pipeline& pipeline = found->second;
      Block early;
      for (const auto* list : {&pipeline.fixed, &pipeline.streamed}) {
        for (const Prefetch& prefetch : *list) early.push_back(prefetch.sweep);
      }
      perform(loop, early, pending);
      // Each iteration of a stream starts with a barrier; fixed copies alone are followed by one.
      if (!pipeline.streamed.empty()) return pending.merge(walk(loop.body, {}));
      pending.clear();
    }
    // Barriers only ever clear accesses, so a third iteration would meet nothing new.
    pending.merge(walk(loop.body, pending));
    if (!loop.symbols[0].is_constant()) walk(loop.body, pending);
  }

  /// Accounts for the accesses in `work`, which happen at `step`.
  void perform(const Node& step, const Block& work, Pending& pending) {
    Block accesses;
    for_each_node(work, [&](const Node& node) {
      if (node.buffer >= 0 && !is_in_registers_(node.buffer)) accesses.push_back(&node);
    });
    for (const Node* access : accesses) {
      const auto conflicts = [&](const Node* other) {
        return (access->writes() || other->writes()) &&
               program_.buffers[access->buffer].alias_class ==
                   program_.buffers[other->buffer].alias_class;
      };
      if (std::ranges::any_of(pending, conflicts)) barriers_.insert(&step);
    }
    if (barriers_.contains(&step)) pending.clear();
    pending.insert(accesses.begin(), accesses.end());
  }

  const Program& program_;
  const std::function<bool(int)>& is_in_registers_;
  const Copies& copies_;
  std::set<const Node*> barriers_;
};

}  // namespace

std::set<const Node*> place_barriers(const Program& program, const Block& body,
                                     const std::function<bool(int)>& is_in_registers,
                                     const Copies& copies) {
  return BarrierPlacer(program, is_in_registers, copies).run(body);
}

}  // namespace tegula::cuda
