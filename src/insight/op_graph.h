// A traced program as the user thinks of it: arguments, ops and results, and what flows between.
#pragma once

#include <map>
#include <set>

#include "ir/program.h"

namespace tegula {

/// By op, the kernels that compute it.
using KernelsOfOps = std::map<const ir::Origin*, std::set<int>>;

/// An SVG picture, top to bottom. An op's box has the class `k<n>`, for its first kernel modulo
/// `colours`, and links to `#kernel<n>`.
std::string draw_op_graph(const ir::Program& traced, const KernelsOfOps& kernels, int colours);

}  // namespace tegula
