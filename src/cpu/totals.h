// Prints what the reductions of one Sweep have in common, whichever way its lanes run.
#pragma once

#include "cpu/sweep_emitter.h"

namespace tegula::cpu {

class Totals {
 public:
  /// `stores` are those of the sweep's reductions.
  Totals(Context& context, const ir::Node& sweep, ir::Block stores);

  bool empty() const { return stores_.empty(); }
  /// Whether the reduced dim may be longer than one chunk of the tree.
  bool is_chunked() const { return is_chunked_; }
  static std::string identity(const ir::Node& reduce);

  /// Calls `visit(number, store, reduce)` for each reduction.
  void each(const std::function<void(size_t, const ir::Node&, const ir::Node&)>& visit) const;
  /// Prints a line for each, with its number in place of every `#`.
  void line(const auto&... parts) const { numbered_lines(text(parts...)); }

  /// Declares one of the prelude's types for each, as `name` and its number.
  void declare(std::string_view type, std::string_view name) const;
  /// The same with StoredLanes for `columns`, of which each row is rounded up to whole vectors. At
  /// most `used` lanes of the tree take anything.
  void declare_stored(std::string_view name, const ir::Shape& columns, const ir::Expr& used) const;

  /// Runs `body` for each chunk of the reduced dim, with `chunk` and `chunk_end` defined.
  void each_chunk(const std::function<void()>& body) const;
  std::string chunk_number() const { return text("chunk / ", c_.target.tree.chunk); }
  std::string chunk_count() const { return c_.print(ceil_div(length_, c_.target.tree.chunk)); }

 private:
  void numbered_lines(std::string_view pattern) const;

  Context& c_;
  ir::Expr length_;
  ir::Block stores_;
  bool is_chunked_;
};

}  // namespace tegula::cpu
