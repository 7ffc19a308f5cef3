#pragma once

#include <unordered_map>

#include "ir/program.h"

namespace tegula::ir {

/// Appends nodes to a program. An equal value that is already in the block is reused, and values
/// that no effect uses are left out of finished blocks.
class Builder {
 public:
  explicit Builder(Program start) : program_(std::move(start)), scopes_(1) {}

  Program& program() { return program_; }
  /// Hands over the program, with the nodes added as its body.
  Program finish();

  /// The origin of the nodes added from now on, unless they bring their own.
  void set_origin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }

  /// While tracing it is not known yet which arguments alias, so no load may be reused.
  void never_reuse_loads() { reuse_loads_ = false; }

  Value add(Node node) { return add_at(scopes_.size() - 1, std::move(node)); }
  /// Adds to an enclosing block, so before the regions that are open. The body is at depth 0.
  Value add_at(size_t depth, Node node);
  /// The two halves of `build_block`, for callers that cannot wrap what lies between.
  void open_block() { scopes_.emplace_back(); }
  Block close_block();
  /// What has been added to the current block so far, dead values too.
  const Block& block() const { return scopes_.back().nodes; }
  /// Adds a node like `model` on other operands, from which an Elementwise takes its shape.
  Value copy(const Node& model, std::vector<Value> operands);
  /// What `fill` adds, as a block that stands apart from the current one.
  Block build_block(const std::function<void()>& fill);
  /// Adds `region`, whose body is what `fill` adds.
  const Node* add_region(Node region, const std::function<void()>& fill);

  Value constant(DType dtype, const Shape& shape, Bits bits);
  Value index(const Shape& shape, const Expr& value);
  /// Where the conditions of `map` hold.
  Value mask(const IndexMap& map);
  Value apply(Primitive primitive, std::vector<Value> operands);
  /// `rounding` and `saturate` are dropped where they cannot matter.
  Value cast(Value value, DType dtype, Rounding rounding, bool saturate = false);
  /// With the default rounding.
  Value cast(Value value, DType dtype);
  Value bitcast(Value value, DType dtype);
  Value reindex(Value value, const IndexMap& map);
  /// As `reindex`, with `fill` where the map has no source.
  Value reindex_or(Value value, const IndexMap& map, Value fill);
  Value reduce(Primitive primitive, Value value, Order order = {});
  Value matmul(Value a, Value b, Value start, bool allows_tf32);
  Value load(int buffer, const IndexMap& map);
  const Node* store(int buffer, const IndexMap& map, Value value);

 private:
  struct Scope {
    Block nodes;
    std::unordered_multimap<size_t, Value> values;
    /// By alias class, the id of the last write. Earlier loads are stale.
    std::unordered_map<int, int> last_write;
  };

  bool is_stale(const Node& load) const;

  Program program_;
  std::vector<Scope> scopes_;
  std::shared_ptr<const Origin> origin_;
  bool reuse_loads_ = true;
};

/// Copies a block node by node, for passes that replace some nodes and keep the order. `rewrite`
/// gets each node with its operands already replaced and returns what stands for it.
using Rewrite = std::function<Value(const Node& original, Node node)>;
void rewrite_block(Builder& builder, const Block& block, const Rewrite& rewrite);
/// The same at every depth: a region reaches `rewrite` after its body.
void rewrite_nested(Builder& builder, const Block& block, const Rewrite& rewrite);
/// The same for what the host runs: Loops and Whens are copied, and kernels are not entered. For
/// each of those, the builder's buffers are as it sees them; see fixed_sizes.h.
void rewrite_steps(Builder& builder, const Block& block, const Rewrite& rewrite);

}  // namespace tegula::ir
