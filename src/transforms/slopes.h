// The gradients of the nodes that compute. Ties and edges are PyTorch's.
#pragma once

#include "transforms/adjoint.h"

namespace tegula::transforms {

/// That of operand `k` of an Elementwise, a Reduce, a Scan or a Matmul, from its cotangent `g`.
Value operand_gradient(const ir::Node& node, size_t k, Value g);

/// That of the terms of an Atomic. `adjoint` is its buffer's, of `shape`, and goes back to what it
/// was before the write.
Value atomic_gradient(const ir::Node& atomic, const ir::Shape& shape, Adjoint& adjoint);

}  // namespace tegula::transforms
