#include "ops/output_copies.h"

#include <algorithm>
#include <map>
#include <set>

#include "ir/builder.h"

namespace tegula::ops {
namespace {

using ir::Buffer;
using ir::Node;
using ir::Op;

/// Where a temporary's elements go instead.
struct Move {
  int output;
  /// For each dim of the output, that of the temporary.
  std::vector<int> dims;

  std::vector<ir::Expr> permuted(const std::vector<ir::Expr>& list) const {
    std::vector<ir::Expr> result;
    for (const int dim : dims) result.push_back(list[dim]);
    return result;
  }
};

/// Nothing unless `map` reads all of `source`, and only reorders its dims.
std::optional<std::vector<int>> permutation_in(const ir::IndexMap& map, const ir::Shape& source) {
  if (map.domain.size() != source.size() || !map.conditions.empty()) return std::nullopt;
  std::vector<int> dims;
  for (const ir::Expr& axis : ir::axes_of(map.domain)) {
    int dim = 0;
    while (dim < std::ssize(source) &&
           (map.index[dim] != axis || std::ranges::count(dims, dim) > 0 ||
            source[dim] != map.domain[dims.size()]))
      ++dim;
    if (dim == std::ssize(source)) return std::nullopt;
    dims.push_back(dim);
  }
  return dims;
}

/// By temporary.
std::map<int, Move> find_moves(const ir::Program& program) {
  // By buffer: how many writes it has, and the step of the body that holds the last.
  std::map<int, int> write_counts;
  std::map<int, size_t> last_writes;
  std::map<const Node*, size_t> steps;
  for (size_t step = 0; step < program.body.size(); ++step) {
    steps[program.body[step]] = step;
    ir::for_each_node({program.body[step]}, [&](const Node& node) {
      if (!node.writes()) return;
      ++write_counts[node.buffer];
      last_writes[node.buffer] = step;
    });
  }
  std::map<int, Move> moves;
  for (const Node* store : program.body) {
    if (store->op != Op::Store || write_counts[store->buffer] != 1) continue;
    const Buffer& output = program.buffers[store->buffer];
    const Node* load = store->operands[0];
    if (output.kind != Buffer::Kind::Output || !store->map.is_identity_of(output.shape) ||
        load->op != Op::Load)
      continue;
    const Buffer& source = program.buffers[load->buffer];
    if (source.kind != Buffer::Kind::Temporary || !last_writes.contains(load->buffer) ||
        last_writes[load->buffer] > steps[load])
      continue;
    const std::optional<std::vector<int>> dims = permutation_in(load->map, source.shape);
    if (dims && (!output.order.empty() || (source.order.empty() && std::ranges::is_sorted(*dims))))
      moves.try_emplace(load->buffer, Move{store->buffer, *dims});
  }
  return moves;
}

}  // namespace

ir::Program drop_output_copies(ir::Program program) {
  const std::map<int, Move> moves = find_moves(program);
  if (moves.empty()) return program;
  std::set<int> outputs;
  for (const auto& [temporary, move] : moves) outputs.insert(move.output);

  ir::Builder builder(program.empty_copy());
  builder.never_reuse_loads();
  ir::rewrite_nested(builder, program.body, [&](const Node& /*original*/, Node node) -> ir::Value {
    if (outputs.contains(node.buffer) && (node.op == Op::Store || node.op == Op::Forget))
      return nullptr;
    if (const auto found = moves.find(node.buffer); found != moves.end()) {
      const Move& move = found->second;
      node.buffer = move.output;
      if (node.op == Op::Forget) node.shape = move.permuted(node.shape);
      if (node.op == Op::Load || node.writes()) node.map.index = move.permuted(node.map.index);
      node.map.is_reshape &= std::ranges::is_sorted(move.dims);
    }
    return builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::ops
