#include "passes/short_sizes.h"

#include <algorithm>

namespace tegula::passes {

using namespace ir;

namespace {

class Restater {
 public:
  Restater(Builder& builder, const FixedSizes& fixed)
      : builder_(builder), replace_(fixed.replacement()) {}

  const Node* restated(const Node* original) {
    if (const auto found = done_.find(original); found != done_.end()) return found->second;
    Node node = *original;
    for (Value& operand : node.operands) operand = restated(operand);
    node.shape = substitute(node.shape, replace_);
    node.map = substitute(node.map, replace_);
    return done_[original] =
               node.op == Op::Mask ? builder_.mask(node.map) : builder_.add(std::move(node));
  }

 private:
  Builder& builder_;
  Replacement replace_;
  std::unordered_map<const Node*, const Node*> done_;
};

}  // namespace

FixedSizes short_sizes(std::span<const Statement> statements, const Sizes& sizes, int64_t longest) {
  FixedSizes fixed;
  const auto note = [&](const Atom& atom) {
    if (atom.kind != Atom::Kind::Size || !sizes.knows(atom.id)) return false;
    const int64_t value = sizes.of(size_symbol(atom.id));
    if (value > 0 && value <= longest) fixed.values[atom.id] = value;
    return false;
  };
  for (const Statement& statement : statements) {
    if (statement.matmul != nullptr) return {};
    for (const Expr& extent : statement.domain()) contains(extent, note);
  }
  return fixed;
}

std::vector<Statement> with_fixed_sizes(Builder& scratch, std::span<const Statement> statements,
                                        const FixedSizes& fixed) {
  const auto falls_to = [&](const Expr& extent, int64_t most) {
    return !extent.is_constant() &&
           proves_nonnegative(most - substitute(extent, fixed.replacement()));
  };
  const auto is_empty = [&](const Expr& extent) { return falls_to(extent, 0); };
  Restater restater(scratch, fixed);
  std::vector<Statement> restated;
  for (const Statement& statement : statements) {
    if (std::ranges::any_of(statement.domain(), is_empty) ||
        (statement.holds_last_dim() && falls_to(statement.domain().back(), 1)))
      return {};
    restated.emplace_back(*restater.restated(statement.root));
  }
  return restated;
}

std::set<int> buffers_of(std::span<const Statement> statements) {
  std::set<int> buffers;
  for (const Statement& statement : statements) {
    for (const Access& access : statement.accesses()) buffers.insert(access.buffer);
  }
  return buffers;
}

}  // namespace tegula::passes
