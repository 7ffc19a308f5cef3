// Where the values of one block lie in memory, or are to be put, for steps that cannot compute
// them.
#pragma once

#include <set>

#include "ir/sizes.h"
#include "passes/statement.h"

namespace tegula::cuda {

/// `source`, read through `map`.
struct View {
  ir::Value source;
  ir::IndexMap map;
};

class Homes {
 public:
  /// New buffers are added to `program`. `whole` is its body, which has `block` in it.
  Homes(ir::Program& program, const ir::Block& whole, const ir::Block& block);

  const std::vector<const ir::Node*>& users_of(ir::Value value) { return users_[value]; }
  /// Whether the host learns `e` only from tensor data, which would mean waiting for the GPU.
  bool depends_on_data(const ir::Expr& e) const;

  /// What `value` only rearranges, or with `through_casts` also widens.
  View view_of(ir::Value value, bool through_casts = false) const;
  /// Where the elements of `view` are when `reader` runs, if they are anywhere.
  std::optional<passes::Access> place_of(const View& view, const ir::Node& reader) const;
  /// Whether `reader` could compute `value` from loads alone.
  bool is_formula(ir::Value value, const ir::Node& reader);
  /// The size of the largest data that `value` is computed from.
  double source_bytes(ir::Value value);

  /// Has `value` stored where it is defined, at a place that `suits`: in the output that it goes to
  /// anyway, or else in a new temporary. False if neither would.
  bool settle(ir::Value value, const std::function<bool(const passes::Access&)>& suits);
  /// Settles as little as makes `value` a formula.
  void settle_inputs(ir::Value value, const ir::Node& reader);

  /// Null unless it was settled.
  const passes::Access* home_of(ir::Value value) const;
  /// Whether this is the only write of an output that nothing reads, and fills it, so that it may
  /// come earlier.
  bool is_free_store(const ir::Node& node) const;
  /// Whether its output has become a home, which makes it needless.
  bool is_taken(const ir::Node& store) const { return taken_.contains(&store); }

 private:
  /// The first position in the block at which a load behind `value` might give something else.
  size_t expiry_of(ir::Value value);
  size_t next_write(const ir::Node& load) const;

  ir::Program& program_;
  ir::Sizes sizes_;
  std::unordered_map<const ir::Node*, size_t> positions_;
  std::unordered_map<ir::Value, std::vector<const ir::Node*>> users_;
  /// By alias class, the positions of the steps that write it.
  std::map<int, std::vector<size_t>> writes_;
  std::map<int, int> access_counts_;
  std::set<int> bound_symbols_;
  bool is_outermost_;
  std::unordered_map<ir::Value, passes::Access> homes_;
  std::set<const ir::Node*> taken_;
  std::unordered_map<ir::Value, size_t> expiries_;
  std::unordered_map<ir::Value, double> source_bytes_;
};

}  // namespace tegula::cuda
