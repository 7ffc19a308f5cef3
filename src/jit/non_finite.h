#pragma once

#include "ir/signature.h"
#include "support/stream.h"

namespace tegula {

/// Whether a CheckFinite lives.
bool checks_finite();

/// Runs the call in the calculator, on copies of the arrays, and throws ErrorKind::NonFinite at the
/// first op that makes a NaN out of no NaN, or an infinity out of finite numbers.
void require_finite_ops(const ir::Traced& traced, std::span<const ir::ArrayView> arrays,
                        const int64_t* symbols, const Stream& stream);

}  // namespace tegula
