#include "passes/stage_matmuls.h"

#include <array>

#include "passes/extents.h"
#include "passes/statement.h"

namespace tegula::passes {

using namespace ir;

namespace {

class Stager {
 public:
  Stager(Builder& builder, const Node& store, const MatmulRules& rules)
      : builder_(builder), statement_(store), rules_(rules), matmul_(*statement_.matmul) {}

  /// Returns the outermost Loop, if there is one.
  const Node* run(bool may_cut) {
    const Shape& domain = statement_.domain();
    const size_t batch_rank = domain.size() - 3;
    Shape capacity;
    for (size_t dim = batch_rank; dim < domain.size(); ++dim)
      capacity.push_back(capacity_of(domain[dim]));
    const Shape largest =
        may_cut ? rules_.block(builder_.program(), capacity, first_matrix(0), first_matrix(1))
                : capacity;
    for (size_t dim = 0; dim < domain.size(); ++dim) {
      const Expr block = dim < batch_rank ? 1 : largest[dim - batch_rank];
      const bool fits = dim < batch_rank ? domain[dim] == 1
                                         : proves_nonnegative(block - capacity[dim - batch_rank]);
      blocks_.push_back(fits ? std::nullopt : std::optional(block));
      has_loops_ |= !fits;
    }

    const Node& store = *statement_.root;
    const Value start = operand(2, IndexMap::identity(matmul_.shape));
    // Within its loops, the start is what `add_block` made of it.
    const Value before = !may_cut && start->is(Primitive::Select) ? start->operands[1] : start;
    if (before != start) resumes_if_ = before->map.conditions;
    const bool is_in_place = before->op == Op::Load && before->buffer == store.buffer &&
                             before->map.index == store.map.index;
    from_zero_ = is_zero(start) && (!blocks_.back() || rules_.resumes);
    builder_.set_origin(matmul_.origin);
    if (!from_zero_ && !is_in_place) builder_.store(store.buffer, store.map, start);
    const Node* added = add_loops();
    return has_loops_ ? added : nullptr;
  }

 private:
  Value operand(int which, const IndexMap& map) {
    return Rebuilder(builder_, statement_, Rebuilder::Broadcasts::Flatten)
        .at(matmul_.operands[which], map);
  }

  Value first_matrix(int which) {
    const Shape& shape = matmul_.operands[which]->shape;
    const int rank = static_cast<int>(shape.size());
    return operand(which, IndexMap::permutation(shape, std::array{rank - 2, rank - 1}));
  }

  const Node* add_loops() {
    const size_t dim = starts_.size();
    if (dim == blocks_.size()) return add_block();
    const Expr& extent = statement_.domain()[dim];
    if (!blocks_[dim]) {
      starts_.emplace_back(0);
      extents_.push_back(extent);
      return add_loops();
    }
    Node loop{.op = Op::Loop, .shape = {ceil_div(extent, *blocks_[dim])}};
    // Even an empty sum has its zeros to write.
    if (from_zero_ && dim + 1 == blocks_.size()) loop.shape[0] = max(loop.shape[0], 1);
    loop.symbols = {builder_.program().add_counter(loop.shape[0])};
    starts_.push_back(loop.symbols[0] * *blocks_[dim]);
    extents_.push_back(min(*blocks_[dim], extent - starts_.back()));
    return builder_.add_region(std::move(loop), [&] { add_loops(); });
  }

  /// The current block of the matrix whose dims are these two of M, N and K.
  IndexMap window(size_t rows, size_t columns) const {
    const size_t batch_rank = starts_.size() - 3;
    IndexMap map{{}, {starts_.begin(), starts_.end() - 3}};
    for (const size_t dim : {batch_rank + rows, batch_rank + columns}) {
      map.index.push_back(starts_[dim] + axis(static_cast<int>(map.domain.size()), extents_[dim]));
      map.domain.push_back(extents_[dim]);
    }
    return map;
  }

  Value staged(int which, const IndexMap& map) {
    const Value source = operand(which, map);
    builder_.set_origin(matmul_.origin);
    Program& program = builder_.program();
    if (has_loops_ || rules_.reads_in_place(program, source, which)) return source;
    const int id =
        program.add_buffer(Buffer::Kind::Local, source->dtype, capacity_of(source->shape));
    if (rules_.arrange) rules_.arrange(program, program.buffers[id], source, which);
    builder_.store(id, IndexMap::identity(source->shape), source);
    return builder_.load(id, IndexMap::identity(source->shape));
  }

  const Node* add_block() {
    const Value a = staged(0, window(0, 2));
    const Value b = staged(1, window(2, 1));
    const int buffer = statement_.root->buffer;
    const IndexMap place = compose(window(0, 1), statement_.root->map);
    IndexMap so_far = place;
    so_far.conditions = from_zero_ ? std::vector{starts_.back() - 1} : resumes_if_;
    Value start = builder_.constant(matmul_.dtype, place.domain, 0);
    if (so_far.conditions.empty()) {
      start = builder_.load(buffer, place);
    } else if (!from_zero_ || starts_.back() != 0) {
      start = builder_.apply(Primitive::Select,
                             {builder_.mask(so_far), builder_.load(buffer, so_far), start});
    }
    return builder_.store(buffer, place, builder_.matmul(a, b, start, matmul_.allows_tf32));
  }

  Builder& builder_;
  Statement statement_;
  const MatmulRules& rules_;
  const Node& matmul_;
  /// For each dim of the statement: the size that it is cut to, and the current block.
  std::vector<std::optional<Expr>> blocks_;
  std::vector<Expr> starts_;
  Shape extents_;
  bool has_loops_ = false;
  bool from_zero_ = false;
  /// Unless these are all at least 0, a block starts from zero.
  std::vector<Expr> resumes_if_;
};

}  // namespace

std::set<const Node*> stage_matmuls(Builder& builder, const Block& block, const MatmulRules& rules,
                                    bool may_cut) {
  std::set<const Node*> loops;
  rewrite_block(builder, block, [&](const Node& original, Node node) -> Value {
    if (node.op != Op::Store || node.operands[0]->op != Op::Matmul)
      return builder.add(std::move(node));
    if (const Node* loop = Stager(builder, original, rules).run(may_cut)) loops.insert(loop);
    return nullptr;
  });
  return loops;
}

}  // namespace tegula::passes
