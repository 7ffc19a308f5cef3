#include "transforms/activity.h"

#include <algorithm>

namespace tegula::transforms {

using namespace ops;
using ir::Node;
using ir::Op;

ir::Block nodes_since(int first_id) {
  const ir::Block& all = builder().block();
  ir::Block nodes(std::ranges::lower_bound(all, first_id, {}, &Node::id), all.end());
  std::erase_if(nodes, [](const Node* node) { return tape().discarded.contains(node); });
  return nodes;
}

const Values& sources_of(const Node& node) {
  const RuleUse* use = tape().use_of(&node);
  return use != nullptr ? use->inputs : node.operands;
}

Activity::Activity(const ir::Block& nodes, const Values& primals)
    : values_(primals.begin(), primals.end()) {
  take(nodes, /*in_region=*/false);
}

void Activity::take(const ir::Block& block, bool in_region) {
  for (size_t position = 0; position < block.size(); ++position) {
    const Node& node = *block[position];
    if (node.is_value()) {
      if (follows(block, position)) values_.insert(&node);
    } else if (is_tracked_write(node)) {
      const bool replaces = !in_region && node.op == Op::Store &&
                            node.map.is_identity_of(builder().program().buffers[node.buffer].shape);
      if (holds_active(node.buffer)) overwriting_.insert(&node);
      if (replaces) buffers_.erase(node.buffer);
      if (is_active(node.operands[0])) buffers_.insert(node.buffer);
    } else if (node.is_region()) {
      // A later iteration may read what an earlier one wrote.
      for (size_t before = SIZE_MAX; std::exchange(before, buffers_.size()) != buffers_.size();)
        take(node.body, /*in_region=*/true);
      std::set<int>& results = regions_[&node];
      ir::for_each_node(node.body, [&](const Node& inner) {
        if (is_tracked_write(inner) && holds_active(inner.buffer)) results.insert(inner.buffer);
      });
    }
  }
}

bool Activity::follows(const ir::Block& block, size_t position) {
  const Node& node = *block[position];
  if (!is_float(node.dtype) || node.is(Primitive::Bitcast)) return false;
  if (node.op == Op::Load) return holds_active(node.buffer);
  if (const RuleUse* use = tape().use_of(&node); use != nullptr && use->start) {
    if (reaches_outside(block, position, *use)) capturing_.insert(use);
    if (captures(*use)) return true;
  }
  return std::ranges::any_of(sources_of(node), [&](Value source) { return is_active(source); });
}

bool Activity::reaches_outside(const ir::Block& block, size_t end, const RuleUse& use) const {
  const int first_node = use.start.value();
  const ir::Block forward(std::ranges::lower_bound(block, first_node, {}, &Node::id),
                          block.begin() + static_cast<std::ptrdiff_t>(end));
  std::set<int> own;
  return ir::any_node(forward, [&](const Node& node) {
    if (node.op == Op::Forget) own.insert(node.buffer);
    if (node.op == Op::Load) return !own.contains(node.buffer) && is_active(&node);
    return std::ranges::any_of(sources_of(node), [&](Value source) {
      return source->id < first_node && is_active(source) &&
             std::ranges::count(use.inputs, source) == 0;
    });
  });
}

}  // namespace tegula::transforms
