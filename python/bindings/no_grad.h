// `detach`, and the `torch.no_grad()` blocks of a traced function.
#pragma once

#include <map>
#include <set>

#include "python.h"

namespace tegula::python {

/// The values of `x`, through which no gradient flows.
Tensor detached(const Tensor& x);

/// Each tensor that outlives the block that made it is detached when the block ends.
///
/// PyTorch lets gradients pass a write in such a block as if it had not happened. So a tensor that
/// came from outside and was written may not be used again, except in another block.
class NoGradBlocks {
 public:
  /// Before and after any code that may change PyTorch's grad mode.
  void note_grad_mode(bool is_enabled);
  void note_made(nb::handle tensor);
  /// `result` is what the traced function returned.
  void finish(nb::handle result);

 private:
  void close();
  void require_unwritten(int buffer) const;
  void require_unwritten_results(nb::handle result) const;
  /// Looks at the nodes that were recorded since the last call.
  void check_new_nodes();

  bool was_enabled_ = false;
  bool is_open_ = false;
  size_t nodes_seen_ = 0;
  std::vector<nb::object> made_;
  std::set<int> own_buffers_;
  /// By buffer, a write to it in a block.
  std::map<int, std::shared_ptr<const ir::Origin>> writes_;
};

}  // namespace tegula::python
