#include "passes/extents.h"

#include <algorithm>

#include "support/fail.h"

namespace tegula::passes {

using namespace ir;

namespace {

bool is_positive(const Expr& e) {
  const Atom* atom = e.atom();
  return atom != nullptr && atom->kind == Atom::Kind::Max && atom->operands[0] == 1 &&
         !varies_in_kernel(e);
}

}  // namespace

Expr capacity_of(const Expr& extent) {
  // A block that follows run-time sizes is mostly far below its constant bound.
  if (const Atom* atom = extent.atom(); atom != nullptr && atom->kind == Atom::Kind::Min) {
    const auto block = std::ranges::find_if(atom->operands, is_positive);
    if (block != atom->operands.end()) return *block;
  }
  const std::optional<Expr> bound = upper_bound(extent);
  // A matmul is not cut where the prover finds it small, as in `n % 16`, so its capacity must then
  // be a constant.
  const auto is_within = [&](int64_t limit) {
    return proves_nonnegative(limit - extent) || (bound && proves_nonnegative(limit - *bound));
  };
  if (int64_t limit = 256; (!bound || !bound->is_constant()) && is_within(limit)) {
    while (limit > 1 && is_within(limit / 2)) limit /= 2;
    return limit;
  }
  if (!bound) bug(text("the extent ", extent, " has no bound"));
  return *bound == extent ? extent : max(*bound, 0);
}

Expr positive(const Expr& e) {
  return e.is_constant() ? max(e, 1) : Expr(Atom{Atom::Kind::Max, 0, {1, e}});
}

Shape capacity_of(const Shape& shape) {
  Shape capacity;
  for (const Expr& extent : shape) capacity.push_back(capacity_of(extent));
  return capacity;
}

}  // namespace tegula::passes
