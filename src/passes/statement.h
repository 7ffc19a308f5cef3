// Statements: the unit that fuse, tile and layout move about.
//
// After `materialize`, each effect of a block together with the values behind it, back to loads,
// is a statement: for every point of a domain it reads some buffers, computes, perhaps reduces over
// the last dim, and writes or checks. A Matmul's domain is [..., M, N, K], and a Sort's is that of
// its operand.
// Statements depend on each other only through buffers, and
// may be rebuilt anywhere that keeps those dependences.
#pragma once

#include <optional>
#include <unordered_map>

#include "ir/builder.h"

namespace tegula::passes {

struct Access {
  int buffer;
  ir::IndexMap map;
  /// For each index operand, bit d is set if it differs along dim d of the domain.
  std::vector<unsigned> index_dims = {};

  /// Whether the map has indexed axes, so that nothing is known of the places along those.
  bool is_indexed() const;
  /// Whether the two reach the same element at each point.
  bool operator==(const Access& other) const {
    return buffer == other.buffer && map == other.map && !is_indexed();
  }
};

struct Statement {
  /// `root` is a write or a Check.
  explicit Statement(const ir::Node& root);

  const ir::Node* root;
  /// The Reduce between `source` and `root`, if there is one.
  ir::Value reduce = nullptr;
  /// The Matmul, if `source` is one.
  ir::Value matmul = nullptr;
  /// The Reduce or Scan, if it has a recurrence. `reads` are those of all its operands.
  ir::Value recurrence = nullptr;
  ir::Value source;

  std::vector<Access> reads;
  /// Over the kept dims only.
  std::optional<Access> write;
  /// What Index and Mask nodes and the conditions of loads compute from the coordinates.
  std::vector<ir::Expr> index_values;
  int cost = 0;

  const ir::Shape& domain() const { return domain_; }
  /// The domain without the reduced dim.
  const ir::Shape& kept() const { return reduce != nullptr ? reduce->shape : source->shape; }
  std::vector<Access> accesses() const;
  /// The kept dims whose extent is not 1.
  std::vector<int> long_axes() const;
  /// Whether layout leaves it to a routine of the prelude: a Matmul, a Scan or a Sort.
  bool is_routine() const { return source->mixes_elements(); }
  /// Whether one iteration must have all of the last kept dim.
  bool holds_last_dim() const {
    return source->takes_whole_rows() || root->rivals == ir::Rivals::InOrder;
  }

 private:
  ir::Shape domain_;
};

std::vector<Statement> statements_of(const ir::Block& block);

/// The loads that `value` is computed from, over its shape. Nothing behind it may mix elements.
std::vector<Access> reads_behind(ir::Value value);

/// Copies what `materialize` leaves between statements: a Bind or a Print with its Loads, a Require
/// or a kernel. A Barrier has done its work by then.
void add_step(ir::Builder& builder, const ir::Node& step);

/// The element offset that `access` reaches, in terms of the coordinates of its domain.
ir::Expr offset_of(const ir::Program& program, const Access& access);

/// The pairs (access of `a`, access of `b`) that may touch the same memory, one of them writing.
std::vector<std::pair<Access, Access>> conflicts(const ir::Program& program, const Statement& a,
                                                 const Statement& b);

/// Whether dims `dim` and `dim + 1` of `domain` enter each of `values` only through their joint
/// row-major position, so that one loop can run over both.
bool can_merge_dims(std::span<const ir::Expr> values, const ir::Shape& domain, size_t dim);

/// Rebuilds one statement over a new domain, composing every Reindex into the loads behind it.
class Rebuilder {
 public:
  /// May give a value to use in place of loading `buffer` through `map`, or else null.
  using Forward = std::function<ir::Value(int buffer, const ir::IndexMap& map)>;
  enum class Broadcasts {
    Keep,     ///< compute what is the same along a dim once, and broadcast the result
    Flatten,  ///< give every value the whole domain; no Reindex is left
  };

  Rebuilder(ir::Builder& builder, const Statement& statement, Broadcasts broadcasts,
            Forward forward = {})
      : builder_(builder),
        statement_(&statement),
        broadcasts_(broadcasts),
        forward_(std::move(forward)) {}
  /// For `at` alone, which takes any value that has nothing behind it that mixes elements.
  Rebuilder(ir::Builder& builder, Broadcasts broadcasts)
      : builder_(builder), broadcasts_(broadcasts) {}

  /// One of the statement's values, read through `map`.
  ir::Value at(ir::Value value, const ir::IndexMap& map);
  /// What the root takes, at the points that `kept` picks. The reduced dim stays whole. For a
  /// Matmul, the last two dims of `kept` must pick rows and columns; for a Scan or a Sort, the last
  /// must be the whole of its own. With `length`, a reduction takes only that many elements.
  ir::Value operand(const ir::IndexMap& kept, const std::optional<ir::Expr>& length = {});
  /// Adds the root, on the result of `operand(kept)`.
  const ir::Node* root(const ir::IndexMap& kept, ir::Value operand);
  const ir::Node* whole(const ir::IndexMap& kept) { return root(kept, operand(kept)); }

 private:
  ir::Value product(const ir::IndexMap& kept);
  ir::Value build(const ir::Node& node, const ir::IndexMap& map);

  ir::Builder& builder_;
  const Statement* statement_ = nullptr;
  Broadcasts broadcasts_;
  Forward forward_;
  std::unordered_map<ir::Value, std::vector<std::pair<ir::IndexMap, ir::Value>>> built_;
};

}  // namespace tegula::passes
