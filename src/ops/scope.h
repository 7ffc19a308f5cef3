// Where in the traced function a tensor or scalar was made.
#pragma once

#include <memory>
#include <vector>

#include "ir/program.h"

namespace tegula {

/// The ids that the body of a region has taken, in order. A body that is traced again gets the same
/// ones, so that equal traces have equal nodes.
struct Slots {
  std::vector<int> buffers;
  std::vector<int> symbols;
  std::vector<std::shared_ptr<Slots>> regions;
};

/// One trace of the body of a region, or of the function itself.
struct Scope {
  std::shared_ptr<Scope> outer = {};
  /// The `parallel`, `loop` or `when` that the user wrote.
  std::shared_ptr<const ir::Origin> origin = {};
  std::shared_ptr<Slots> slots = std::make_shared<Slots>();
  size_t depth = 0;
  /// Inside some `parallel`.
  bool in_kernel = false;
  /// The call being traced is known to run the body.
  bool surely_runs = true;
  /// The conditions of the `when`s around the body, as far as the host can evaluate them.
  ir::Expr is_entered = 1;
  bool is_open = true;
  /// Inside a region that the user wrote, which that of a vmap is not.
  bool is_tile_code = false;

  size_t buffers_taken = 0;
  size_t symbols_taken = 0;
  size_t regions_taken = 0;
  size_t marks_taken = 0;
};

/// Null stands for the function's own body.
inline bool is_open(const Scope* scope) { return scope == nullptr || scope->is_open; }

}  // namespace tegula
