// Methods whose result is a copy here but a view in the caller's library, or the reverse.
//
// `x.flatten()` and `x.float()` are new values, which PyTorch lets share memory with x. `x[0]` of a
// vector is a view, which NumPy copies. The two meanings give the same results until one side is
// written and the other is then used, so only that is refused.
#pragma once

#include "ops/trace.h"

namespace tegula::ops {

enum class ViewIn { PyTorch, Both };

/// `copy`, which a method made of `source`. `as_view` is how to ask for a view instead.
Tensor as_lookalike(const Tensor& copy, const Tensor& source, ViewIn library,
                    std::string_view as_view);
/// The same for a reshape, which is a view there only if strides can express it.
void note_reshape(const Tensor& copy, const Tensor& source, ViewIn library);
/// For a method that in PyTorch gives `source` itself, which keeps its gradient under `no_grad`.
Tensor as_itself(const Tensor& source);
/// For one that gives a copy instead if the strides ask for it. A trace does not know those.
Tensor as_itself_or_copy(const Tensor& source);
/// Whether such methods lead from one tensor to both, so that PyTorch may have one object for them.
bool may_be_one_tensor(const Tensor& a, const Tensor& b);
/// The 0-d `view`, which integers alone picked.
Tensor as_element(const Tensor& view);

/// Must see every write to the tensor's storage.
void note_write_beside_lookalikes(const TensorState& tensor, const ir::Node& write);
/// After `tensor += ...`, which for an element NumPy would not let reach the array, unless...
void note_update(const TensorState& tensor);
/// ...the result is then assigned to the same place, as in `x[0] += 1`.
void note_assignment(const TensorState& dst, const TensorState& src);

/// Rejects reading a tensor whose elements depend on which meaning holds.
void require_unambiguous(const TensorState& tensor);

}  // namespace tegula::ops
