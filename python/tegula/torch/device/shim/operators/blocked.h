// Blocked (NZ) storage. The format belongs to the storage, whose tensors keep the sizes and strides
// that they would have if it were row-major. So views need not know. Elementwise
// kernels and products index the blocks of a whole tensor, and any other sees a plain copy of
// the part that it reaches.
#pragma once

#include <map>

#include "operators/operator.h"

namespace tegula::device {

bool is_any_blocked();
bool is_blocked(const at::Tensor& tensor);
bool has_blocked_storage(Arguments arguments);

/// A copy of `tensor` in blocked storage.
at::Tensor to_blocked(const at::Tensor& tensor);

/// How a tensor lies on a blocked storage.
enum class Extent : uint8_t { Plain, Whole, Transposed, Part };
Extent extent_of(const at::Tensor& tensor);

/// The storage of a whole or transposed tensor, as `tg.to_blocked` would give it.
at::Tensor blocks_of(const at::Tensor& tensor);

/// A blocked tensor of these sizes, which takes over the memory of its `blocks`.
at::Tensor from_blocks(const at::Tensor& blocks, c10::IntArrayRef sizes);

/// Whether a plan should index the blocks of the call's operands.
bool can_read_blocks(const Operator& op, Arguments arguments);

/// Makes the tensor's storage row-major, for all its tensors.
void unblock_storage(const at::Tensor& tensor);

/// As PyTorch resizes an `out`, but into new blocked storage.
void resize_blocked(const at::Tensor& tensor, c10::IntArrayRef sizes);

/// Row-major copies of the rows and columns of blocked storages that some tensors reach. Tensors
/// that overlap there do so here too.
class PlainCopies {
 public:
  explicit PlainCopies(Arguments arguments);

  /// The same view of the copy; `tensor` itself unless it is blocked.
  at::Tensor operator()(const at::Tensor& tensor) const;
  Stack of(Arguments arguments) const;
  /// Stores the tensor's share of the copy back, if it has one.
  void write_back(const at::Tensor& tensor) const;

 private:
  struct Part {
    /// In elements of the row-major storage.
    int64_t first = INT64_MAX;
    int64_t end = 0;
    bool shows_padding = false;
    c10::Storage copy;
  };

  std::map<const c10::StorageImpl*, Part> parts_;
};

/// Runs a call on plain copies. Destinations keep their format, and an elementwise result takes
/// that of the first input.
Stack run_unblocked(const Operator& op, Arguments arguments);

}  // namespace tegula::device
