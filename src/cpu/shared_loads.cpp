#include "cpu/shared_loads.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/statement.h"

namespace tegula::cpu {

using namespace ir;

namespace {

constexpr int64_t kRows = 4;
/// With fewer loads, a sweep waits for memory and not for them. With more nodes, it would take
/// seconds to build.
constexpr std::ptrdiff_t kFewestLoads = 16, kMostNodes = 400;

/// Whether its points may run in any order, and it is mostly loads and single instructions.
bool is_plain_stencil(const Program& program, const Node& sweep) {
  std::set<int> read, written;
  for (const Node* node : sweep.body) {
    if (node->mixes_elements() || !node->indices().empty() || !node->map.conditions.empty() ||
        (!node->is_value() && node->op != Op::Store))
      return false;
    if (node->buffer >= 0)
      (node->writes() ? written : read).insert(program.buffers[node->buffer].alias_class);
  }
  return std::ranges::count(sweep.body, Op::Load, &Node::op) >= kFewestLoads &&
         std::ssize(sweep.body) <= kMostNodes &&
         std::ranges::find_first_of(read, written) == read.end();
}

/// How far apart in the body two loads lie on average, if neighbours along `dim` share most loads
/// with each other.
std::optional<double> distance_of_sharing(const Program& program, const Node& sweep, int dim) {
  const Expr coordinate = axes_of(sweep.shape)[dim];
  std::map<int, std::map<Expr, int, ExprOrder>> places;
  int loads = 0;
  for (const Node* node : sweep.body) {
    if (node->op == Op::Load)
      places[node->buffer][passes::offset_of(program, {node->buffer, node->map})] = loads++;
  }
  int shared = 0, moved = 0;
  double distance = 0;
  for (const auto& [buffer, offsets] : places) {
    for (const auto& [offset, place] : offsets) {
      const auto same = offsets.find(substitute(offset, coordinate, coordinate + 1));
      if (same == offsets.end()) continue;
      ++shared;
      moved += same->second != place ? 1 : 0;
      distance += std::abs(same->second - place);
    }
  }
  return 3 * shared >= 2 * loads && moved > 0 ? std::optional(distance / moved) : std::nullopt;
}

/// The body with its chains of arithmetic advancing together, and each load just before its first
/// use.
Block in_order_of_need(const Block& body) {
  std::map<Value, int> depths;
  Block steps;
  for (const Node* node : body) {
    for (const Value operand : node->operands)
      depths[node] = std::max(depths[node], depths[operand] + 1);
    if (!node->is_value()) depths[node] = INT32_MAX;
    if (node->is(Primitive::Fma) || node->is(Primitive::Add) || !node->is_value())
      steps.push_back(node);
  }
  std::ranges::stable_sort(steps, {}, [&](Value node) { return depths[node]; });
  Block ordered;
  const std::function<void(Value)> add = [&](Value node) {
    if (depths.erase(node) == 0) return;
    std::ranges::for_each(node->operands, add);
    ordered.push_back(node);
  };
  std::ranges::for_each(steps, add);
  return ordered;
}

/// The sweep over `count` steps of `dim`, each of which takes `rows` of its rows, from `first` on.
void add_rows(Builder& builder, const Node& sweep, int dim, const Expr& count, int64_t rows,
              const Expr& first) {
  if (count == 0) return;
  Node joined = sweep;
  joined.shape[dim] = count;
  builder.add_region(joined, [&] {
    std::vector<std::map<Value, Value>> copies(rows);
    for (const Node* original : sweep.body) {
      for (int64_t row = 0; row < rows; ++row) {
        IndexMap map = IndexMap::identity(joined.shape);
        map.index[dim] = first + map.index[dim] * rows + row;
        Node node = *original;
        node.shape = joined.shape;
        for (Value& operand : node.operands) operand = copies[row].at(operand);
        if (node.op == Op::Index || node.buffer >= 0) node.map = compose(map, node.map);
        copies[row][original] = builder.add(std::move(node));
      }
    }
  });
}

}  // namespace

Block share_loads(Builder& builder, const Block& sweeps, const Sizes& sizes) {
  return builder.build_block([&] {
    rewrite_nested(builder, sweeps, [&](const Node& /*original*/, Node node) -> Value {
      if (node.op != Op::Sweep || !is_plain_stencil(builder.program(), node))
        return builder.add(std::move(node));
      Node sweep = node;
      sweep.body = in_order_of_need(node.body);
      std::optional<std::pair<double, int>> best;
      for (int dim = 0; dim < node.vector_axis; ++dim) {
        if (sizes.extent(node.shape[dim]) < kRows) continue;
        const std::optional<double> distance = distance_of_sharing(builder.program(), sweep, dim);
        if (distance && (!best || *distance < best->first)) best = {*distance, dim};
      }
      if (!best) return builder.add(std::move(node));
      const Expr extent = max(node.shape[best->second], 0);
      const Expr steps = floor_div(extent, kRows);
      add_rows(builder, sweep, best->second, steps, kRows, 0);
      add_rows(builder, sweep, best->second, extent - steps * kRows, 1, steps * kRows);
      return nullptr;
    });
  });
}

}  // namespace tegula::cpu
