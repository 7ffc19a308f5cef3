#include "cpu/stages.h"

#include <algorithm>
#include <map>

namespace tegula::cpu {

using namespace ir;

namespace {

/// In dependent instructions: a chain that hinders the next vector, and one that is worth a loop.
constexpr int kLongChain = 16, kShortestChain = 8;
/// Each value that crosses a cut is stored and loaded.
constexpr std::ptrdiff_t kMostCrossing = 3;
/// More would only slow the compiler.
constexpr size_t kMostStages = 8;

int chain_length(const Node& node) {
  if (node.op == Op::Store) return 1;
  if (node.op != Op::Elementwise) return 0;
  const bool rounds = node.primitive == Primitive::Cast && itemsize(node.dtype) < 4;
  return rounds ? 5 : info(node.primitive).cost;
}

class Cutter {
 public:
  explicit Cutter(const SweepBody& body) : body_(body), nodes_(body.inside()) {
    for (size_t k = 0; k < nodes_.size(); ++k) {
      for (const Value operand : nodes_[k]->operands) last_use_[body.chosen(operand)] = k;
    }
    for (const Node* store : body.totals())
      last_use_[body.chosen(store->operands[0]->operands[0])] = nodes_.size();
  }

  std::vector<Stage> run() {
    std::vector<Stage> stages(1);
    std::map<Value, int> depths;
    int deepest = 0;
    for (size_t k = 0; k < nodes_.size(); ++k) {
      if (deepest >= kLongChain && stages.size() < kMostStages && may_cut_before(k)) {
        stages.emplace_back();
        depths.clear();
        deepest = 0;
      }
      deepest = std::max(deepest, note_depth(*nodes_[k], depths));
      stages.back().nodes.push_back(nodes_[k]);
    }
    std::map<Value, size_t> homes;
    for (size_t number = 0; number < stages.size(); ++number) {
      const auto use = [&](Value operand) {
        const auto home = homes.find(body_.chosen(operand));
        if (home == homes.end() || home->second == number) return;
        for (Block* list : {&stages[number].taken, &stages[home->second].left}) {
          if (std::ranges::count(*list, home->first) == 0) list->push_back(home->first);
        }
      };
      for (const Node* node : stages[number].nodes) {
        std::ranges::for_each(node->operands, use);
        homes[node] = number;
      }
      for (const Node* store : number + 1 == stages.size() ? body_.totals() : Block())
        use(store->operands[0]->operands[0]);
    }
    return stages;
  }

 private:
  int note_depth(const Node& node, std::map<Value, int>& depths) const {
    int depth = 0;
    for (const Value operand : node.operands)
      depth = std::max(depth, depths[body_.chosen(operand)]);
    return depths[&node] = depth + chain_length(node);
  }

  bool may_cut_before(size_t cut) {
    const auto crosses = [&](Value value) { return last_use_[value] >= cut; };
    if (std::ranges::count_if(std::span(nodes_).first(cut), crosses) > kMostCrossing) return false;
    std::map<Value, int> depths;
    return std::ranges::any_of(std::span(nodes_).subspan(cut), [&](const Node* node) {
      return note_depth(*node, depths) >= kShortestChain;
    });
  }

  const SweepBody& body_;
  const Block& nodes_;
  std::map<Value, size_t> last_use_;
};

}  // namespace

std::vector<Stage> stages_of(const SweepBody& body) {
  // The first fault must be the one that is reported, and indices may be read from where they lie.
  const auto is_delicate = [](const Node* node) {
    return node->op == Op::Check || node->op == Op::Atomic || !node->indices().empty();
  };
  if (std::ranges::any_of(body.inside(), is_delicate)) return {{body.inside()}};
  return Cutter(body).run();
}

}  // namespace tegula::cpu
