// Which nodes of a stretch of the trace depend on the values that it is differentiated by.
#pragma once

#include <set>

#include "transforms/adjoint.h"

namespace tegula::transforms {

/// The nodes of the open block from the one with this id on, without the discarded ones.
ir::Block nodes_since(int first_id);

/// What a gradient of `node` goes on to: the inputs of its rule, if it has one.
const Values& sources_of(const ir::Node& node);

inline bool is_tracked_write(const ir::Node& node) {
  return node.writes() && !ops::tape().paused_writes.contains(&node);
}

class Activity {
 public:
  Activity(const ir::Block& nodes, const Values& primals);

  bool is_active(Value value) const { return values_.contains(value); }
  /// Whether the buffer of `write` held something active before it.
  bool overwrites(const ir::Node& write) const { return overwriting_.contains(&write); }
  /// The buffers that `region` writes and leaves active.
  const std::set<int>& results_of(const ir::Node& region) const { return regions_.at(&region); }
  /// Whether the forward of a user's rule uses something active that is not among its inputs.
  bool captures(const ops::RuleUse& use) const { return capturing_.contains(&use); }
  /// Whether the buffer is active at the end.
  bool holds_active(int buffer) const { return buffers_.contains(buffer); }

 private:
  void take(const ir::Block& block, bool in_region);
  bool follows(const ir::Block& block, size_t position);
  bool reaches_outside(const ir::Block& block, size_t end, const ops::RuleUse& use) const;

  std::unordered_set<Value> values_;
  std::set<int> buffers_;
  std::unordered_set<const ir::Node*> overwriting_;
  std::unordered_map<const ir::Node*, std::set<int>> regions_;
  std::unordered_set<const ops::RuleUse*> capturing_;
};

}  // namespace tegula::transforms
