#include "cuda/staging.h"

#include <algorithm>

#include "cuda/uses.h"
#include "passes/direction.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// The sums of a product that is this many rows by twice as many columns fill half the registers of
/// a full block.
int64_t side_for(DType operand) { return itemsize(operand) == 8 ? 64 : 128; }

/// A depth that is cut takes a cache line of each row at a time.
constexpr int64_t kCutDepthBytes = 128;
/// Up to these, the depth stays whole, as a head's does in attention.
constexpr int64_t kMostDepthBytes = 512, kMostOperandBytes = 72 << 10;

Shape block_of(const Program& /*program*/, const Shape& capacity, Value a, Value /*b*/) {
  const DType operand = a->dtype;
  const int64_t side = side_for(operand);
  const auto up_to = [&](const Expr& extent, int64_t limit) {
    const int64_t wanted = extent.constant().value_or(INT64_MAX);
    return wanted <= limit ? wanted : side;
  };
  const int64_t columns = up_to(capacity[1], 2 * side);
  const int64_t rows = up_to(capacity[0], columns <= side ? 2 * side : side);
  const int64_t most_bytes =
      std::min(kMostDepthBytes, kMostOperandBytes / std::max<int64_t>(rows + columns, 1));
  const bool is_whole =
      capacity[2].constant().value_or(INT64_MAX) <= most_bytes / itemsize(operand);
  return {rows, columns, is_whole ? capacity[2] : kCutDepthBytes / itemsize(operand)};
}

/// A pitch that is an odd multiple of 16 bytes spreads the eight rows of a matrix load over all the
/// banks of shared memory.
void arrange(const Program& program, Buffer& buffer, Value source, int operand) {
  const int size = itemsize(buffer.dtype);
  const int inner = is_column_major(program, source) ? 0 : 1;
  for (int dim = 0; dim < 2; ++dim) {
    const bool is_depth = dim != operand;
    const int multiple = std::max(is_depth ? 1 : 16, is_depth || dim == inner ? 32 / size : 1);
    buffer.shape[dim] = ceil_div(max(buffer.shape[dim], 1), multiple) * multiple;
  }
  buffer.shape[inner] = buffer.shape[inner] + 16 / size;
  buffer.strides[inner] = 1;
  buffer.strides[1 - inner] = buffer.shape[inner];
}

class Separator {
 public:
  Separator(Builder& builder, const Block& body)
      : builder_(builder), staged_(staged_buffers(body)) {}

  /// `scope` is the body of the nearest Loop, or of the kernel.
  void add(const Block& block, const Block& scope) {
    for (const Node* step : block) {
      if (step->op == Op::Sweep) {
        add_sweep(*step, scope);
      } else if (step->is_region()) {
        builder_.add_region(*step,
                            [&] { add(step->body, step->op == Op::Loop ? step->body : scope); });
      } else if (!step->is_value()) {
        add_step(builder_, *step);
      }
    }
  }

 private:
  bool stands_alone(const Statement& statement, const Block& scope) const {
    return staged_.contains(statement.root->buffer) &&
           std::ranges::none_of(statement.reads, [&](const Access& read) {
             return is_written_in(builder_.program(), scope, read.buffer);
           });
  }

  void add_sweep(const Node& sweep, const Block& scope) {
    std::set<const Node*> moved;
    const std::vector<Statement> statements = statements_of(sweep.body);
    for (const Statement& statement : statements) {
      if (!stands_alone(statement, scope)) continue;
      moved.insert(statement.root);
      const bool turns = sweep.shape.size() == 2 &&
                         builder_.program().buffers[statement.root->buffer].strides[0] == 1;
      const IndexMap map = turns ? IndexMap::permutation(sweep.shape, std::array{1, 0})
                                 : IndexMap::identity(sweep.shape);
      builder_.add_region(
          {.op = Op::Sweep, .shape = map.domain, .vector_axis = sweep.vector_axis},
          [&] { Rebuilder(builder_, statement, Rebuilder::Broadcasts::Flatten).whole(map); });
    }
    if (moved.size() == statements.size()) return;
    builder_.add_region(sweep, [&] {
      rewrite_block(builder_, sweep.body, [&](const Node& original, Node node) -> Value {
        return moved.contains(&original) ? nullptr : builder_.add(std::move(node));
      });
    });
  }

  Builder& builder_;
  std::set<int> staged_;
};

}  // namespace

Shape matmul_tile(const Shape& sizes, DType operand) {
  const int64_t side = side_for(operand);
  // With few rows the time goes to reading the right operand, which more blocks do faster.
  return {side, proves_nonnegative(side / 4 - sizes[0]) ? side / 2 : side};
}

MatmulRules matmul_rules() {
  return {block_of, [](const Program&, Value, int) { return false; }, arrange};
}

Block separate_staging(Builder& builder, const Block& sweeps) {
  return builder.build_block([&] { Separator(builder, sweeps).add(sweeps, sweeps); });
}

}  // namespace tegula::cuda
