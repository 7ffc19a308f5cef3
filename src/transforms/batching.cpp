// The function is traced as the body of a loop, whose counter then becomes a dim of each value.
#include "transforms/batching.h"

#include <algorithm>
#include <map>
#include <set>

#include "ops/indexed.h"
#include "ops/marks.h"
#include "ops/region.h"
#include "ops/windows.h"

namespace tegula::transforms {

using namespace ops;
using ir::Node;
using ir::Op;

namespace {

bool uses(const IndexMap& map, const Expr& counter) {
  const auto has_it = [&](const Expr& e) { return ir::depends_on(e, counter); };
  return std::ranges::any_of(map.index, has_it) || std::ranges::any_of(map.conditions, has_it);
}

bool can_widen(const Node& loop) {
  return std::ranges::none_of(loop.body, [](const Node* node) {
    return node->is_region() || node->op == Op::Bind || node->op == Op::Print ||
           std::ssize(node->shape) >= ir::kMaxRank;
  });
}

/// Adds the body of a loop once, for all its iterations.
class Widener {
 public:
  Widener(const Node& loop, const std::set<int>& own)
      : loop_(loop), counter_(loop.symbols[0]), count_(loop.shape[0]) {
    for (size_t before = SIZE_MAX; std::exchange(before, buffers_.size()) != buffers_.size();) {
      for (const Node* node : loop.body) {
        if (!uses(node->map, counter_) && !buffers_.contains(node->buffer) &&
            std::ranges::none_of(node->operands, [&](Value v) { return is_wide(v); }))
          continue;
        wide_.insert(node);
        if (node->writes() && own.contains(node->buffer)) buffers_.insert(node->buffer);
      }
    }
    for (const int id : buffers_) {
      ir::Buffer& buffer = builder().program().buffers[id];
      buffer.shape = joined({count_}, buffer.shape);
      buffer.lay_out({});
    }
  }

  bool is_wide(Value value) const { return wide_.contains(value); }

  /// Gives what would have been stored in each of `outputs`.
  std::map<int, std::pair<Value, bool>> run(const std::set<int>& outputs) {
    std::map<int, std::pair<Value, bool>> stored;
    ir::rewrite_block(builder(), loop_.body, [&](const Node& original, Node node) -> Value {
      if (outputs.contains(node.buffer)) {
        stored[node.buffer] = {node.operands[0], is_wide(original.operands[0])};
        return nullptr;
      }
      if (is_mark(&original)) return mark(node.operands[0]);
      return is_wide(&original) ? widened(original, std::move(node))
                                : builder().add(std::move(node));
    });
    return stored;
  }

 private:
  /// With `from_wide`, what it leads into has the batch too.
  IndexMap widened(const IndexMap& map, bool from_wide) const {
    IndexMap outer = IndexMap::identity(joined({count_}, map.domain));
    const Expr slice = outer.index[0];
    outer.index.erase(outer.index.begin());
    IndexMap wide = ir::substitute(compose(outer, map), [&](const ir::Atom& atom) {
      return Expr(atom) == counter_ ? std::optional(slice) : std::nullopt;
    });
    if (from_wide) wide.index.insert(wide.index.begin(), slice);
    wide.is_reshape = from_wide && map.is_reshape;
    return wide;
  }

  Value widened(const Node& original, Node node) const {
    node.shape = joined({count_}, node.shape);
    if (node.op == Op::Reindex)
      return builder().reindex(node.operands[0], widened(node.map, is_wide(original.operands[0])));
    const bool shares_right =
        node.op == Op::Matmul && node.shape.size() == 3 && !is_wide(original.operands[1]);
    for (size_t k = 0; k < node.operands.size(); ++k) {
      Value& operand = node.operands[k];
      if (is_wide(original.operands[k]) || (shares_right && k == 1)) continue;
      operand = builder().reindex(operand, widened(IndexMap::identity(operand->shape), false));
    }
    if (shares_right) {
      // As in `matmul`, the slices are one tall matrix.
      const auto tall = [&](Value x) { return reshaped(x, {count_ * x->shape[1], x->shape[2]}); };
      return reshaped(builder().matmul(tall(node.operands[0]), node.operands[1],
                                       tall(node.operands[2]), node.allows_tf32),
                      node.shape);
    }
    if (node.op == Op::Index || node.op == Op::Mask || node.op == Op::Load || node.writes())
      node.map = widened(node.map, buffers_.contains(node.buffer));
    return builder().add(std::move(node));
  }

  const Node& loop_;
  Expr counter_, count_;
  std::unordered_set<const Node*> wide_;
  /// Those of the body's own that get the batch.
  std::set<int> buffers_;
};

Tensor slice_of(const TensorState& whole, int dim, const Expr& position) {
  Shape shape = whole.shape;
  shape.erase(shape.begin() + dim);
  IndexMap map = IndexMap::identity(shape);
  map.index.insert(map.index.begin() + dim, position);
  return make_view(whole, map, shape);
}

/// The buffers that the body of `loop` makes. A write to any other must be to a slice.
std::set<int> own_buffers(const Node& loop) {
  std::set<int> own;
  ir::for_each_node(loop.body, [&](const Node& node) {
    if (node.op == Op::Forget) own.insert(node.buffer);
    if (!node.writes() || own.contains(node.buffer) || loop.shape[0] == 1 ||
        uses(node.map, loop.symbols[0]))
      return;
    fail(ErrorKind::Value,
         node.origin->describe("under vmap, this writes to an argument that is not batched"));
  });
  return own;
}

}  // namespace

Batched for_each_slice(const std::function<std::vector<Operand>(const Tensors&)>& function,
                       const Tensors& tensors, const std::vector<OptionalDim>& dims,
                       const ir::Origin& origin) {
  std::optional<Expr> count;
  Region region = [&] {
    const OpScope scope(origin);
    for (size_t k = 0; k < tensors.size(); ++k) {
      if (!dims[k]) continue;
      const Expr size = traced(tensors[k]).shape[*dims[k]];
      trace().require_equal(count.value_or(size), size,
                            [] { return "the batches differ in size"; });
      count = trace().resolve(size);
    }
    return Region::loop(0, make_scalar(ir::ScalarKind::Integer, count.value()), 1);
  }();
  region.trace_once();

  // A tensor has a buffer for all its slices, and a scalar only its state.
  struct Result {
    int buffer;
    Shape shape;
    ScalarState scalar;
  };
  std::vector<Result> results;
  const std::shared_ptr<Scope> outer = trace().scope();
  while (region.next()) {
    const Expr position = expr_of(region.indices()[0]);
    Tensors slices;
    for (size_t k = 0; k < tensors.size(); ++k) {
      slices.push_back(dims[k] ? slice_of(traced(tensors[k]), static_cast<int>(*dims[k]), position)
                               : tensors[k]);
    }
    const std::vector<Operand> returned = function(slices);
    const OpScope scope(origin);
    for (size_t k = 0; k < returned.size(); ++k) {
      const Scalar* scalar = returned[k].scalar();
      const Shape sizes = scalar != nullptr ? Shape{expr_of(*scalar)} : traced(returned[k]).shape;
      if (!std::ranges::all_of(sizes, [](const Expr& e) { return trace().example(e).has_value(); }))
        reject(ErrorKind::Value, "a result's size or number depends on the data of its slice");
      if (scalar != nullptr) {
        results.push_back({-1, {}, {scalar->state().kind, sizes[0]}});
        continue;
      }
      const Shape shape = joined({*count}, sizes);
      results.push_back(
          {trace().add_buffer(*outer, returned[k].tensor()->dtype(), shape), shape, {}});
      write(slice_of(buffer_tensor(results[k].buffer, shape).state(), 0, position).state(),
            read(traced(returned[k])));
    }
  }

  const OpScope scope(origin);
  const Node& loop = *builder().block().back();
  const std::set<int> own = own_buffers(loop);
  std::map<int, std::pair<Value, bool>> stored;
  if (can_widen(loop)) {
    std::set<int> outputs;
    for (const Result& result : results) {
      if (result.buffer >= 0) outputs.insert(result.buffer);
    }
    tape().discarded.insert(&loop);
    stored = Widener(loop, own).run(outputs);
  }
  Batched batched;
  for (const auto& [buffer, shape, scalar] : results) {
    const auto found = stored.find(buffer);
    const bool has_batch = found != stored.end() ? found->second.second : buffer >= 0;
    batched.has_batch.push_back(has_batch);
    if (buffer < 0) {
      batched.results.emplace_back(make_scalar(scalar.kind, scalar.value));
    } else if (found == stored.end()) {
      batched.results.emplace_back(buffer_tensor(buffer, shape));
    } else {
      batched.results.emplace_back(
          make_tensor(found->second.first, {shape.begin() + (has_batch ? 0 : 1), shape.end()}));
    }
  }
  return batched;
}

}  // namespace tegula::transforms
