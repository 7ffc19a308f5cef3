#include "transforms/saving.h"

#include <algorithm>
#include <cmath>

#include "runtime/devices.h"
#include "transforms/min_cut.h"

namespace tegula::transforms {

using namespace ops;
using ir::Node;
using ir::Op;

namespace {

/// A program serves later calls too, so a run-time size counts as at least this.
constexpr int64_t kLeastSize = 64;
/// How often the bytes of a value cross main memory. A new tensor's lines are fetched, written and
/// read. A result is only read, but a tie goes to an argument, which users seldom change in place.
constexpr double kNewTrips = 3, kResultTrips = 1.25, kArgumentTrips = 1;

double elements_in(const Shape& shape) {
  double count = 1;
  for (const Expr& each : shape) {
    const Expr size = trace().resolve(each);
    count *= static_cast<double>(
        size.constant().value_or(std::max(trace().example(size).value_or(0), kLeastSize)));
  }
  return count;
}

/// In nanoseconds of one core.
class Prices {
 public:
  Prices() : target_(usual_target_for(trace().device())) {}

  double of_saving(Value value, Whereabouts whereabouts) const {
    const double trip =
        elements_in(value->shape) * itemsize(value->dtype) * target_.rates.byte_ns.back();
    const bool can_return =
        std::ssize(value->shape) <= ir::kMaxRank && !is_storage_only(value->dtype);
    constexpr double kOnlyIfForced = 1e18;
    switch (whereabouts) {
      case Whereabouts::Inside:
        return can_return ? trip * kNewTrips + target_.rates.launch_ns : kOnlyIfForced;
      case Whereabouts::Argument: return trip * kArgumentTrips;
      case Whereabouts::Result: return trip * kResultTrips;
      case Whereabouts::Saved: return 0;
      case Whereabouts::Nowhere: break;
    }
    return HUGE_VAL;
  }

  double of_recomputing(Value value) const {
    const passes::Rates& rates = target_.rates;
    const double lane_ns = rates.instruction_ns / target_.machine.lanes;
    if (value->op == Op::Elementwise)
      return elements_in(value->shape) * ir::info(value->primitive).cost * lane_ns;
    if (!value->mixes_elements()) return 0;
    const Value operand = value->operands[0];
    const double elements = elements_in(operand->shape);
    // Each takes a pass of its own over its operand.
    const double pass = elements * itemsize(operand->dtype) * rates.byte_ns.front();
    if (value->op == Op::Matmul)
      return pass + elements * elements_in({value->shape.back()}) * lane_ns;
    if (value->op == Op::Reduce) return pass + elements * lane_ns;
    return pass +
           elements * rates.instruction_ns * (value->op == Op::Sort ? rates.sort : rates.scan);
  }

 private:
  passes::Target target_;
};

}  // namespace

Values prerequisites_of(const Node& node) {
  Values all = node.operands;
  if (const RuleUse* use = tape().use_of(&node))
    all.insert(all.end(), use->inputs.begin(), use->inputs.end());
  return all;
}

/// Each value has two vertices. The first is on the sink's side if the backward computes it, and
/// the second if the backward has it.
Values values_to_save(const Values& needed, const std::function<Candidate(Value)>& describe) {
  const Prices prices;
  MinCut graph;
  Values values;
  std::unordered_map<Value, size_t> firsts;
  const auto second_of = [&](Value value) {
    const auto [entry, is_new] = firsts.try_emplace(value);
    if (is_new) {
      values.push_back(value);
      entry->second = graph.add_vertex();
      graph.add_vertex();
    }
    return entry->second + 1;
  };
  for (const Value value : needed) graph.add_edge(second_of(value), MinCut::kSink, HUGE_VAL);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile
  for (size_t k = 0; k < values.size(); ++k) {
    const Value value = values[k];
    const size_t first = firsts.at(value);
    const auto [whereabouts, can_recompute] = describe(value);
    graph.add_edge(first, first + 1, prices.of_saving(value, whereabouts));
    graph.add_edge(MinCut::kSource, first, can_recompute ? prices.of_recomputing(value) : HUGE_VAL);
    if (!can_recompute) continue;
    for (const Value source : prerequisites_of(*value))
      graph.add_edge(second_of(source), first, HUGE_VAL);
  }
  const std::vector<bool> in_backward = graph.sink_side();
  std::erase_if(values, [&](Value value) {
    return in_backward[firsts.at(value)] || !in_backward[firsts.at(value) + 1];
  });
  std::ranges::sort(values, {}, &Node::id);
  return values;
}

}  // namespace tegula::transforms
