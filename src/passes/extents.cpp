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

/// For what is left of a block that follows run-time sizes, or that times the dims joined to it.
/// Such a block is mostly far below its constant bound.
std::optional<Expr> capacity_by_block(const Expr& extent) {
  if (extent.terms().empty()) return std::nullopt;
  for (const AtomRef& factor : extent.terms()[0].factors) {
    const auto block = std::ranges::find_if(factor->operands, is_positive);
    if (factor->kind != Atom::Kind::Min || block == factor->operands.end()) continue;
    const Expr rows(factor);
    const Expr each = substitute(extent, [&](const Atom& atom) {
      return Expr(atom) == rows ? std::optional<Expr>(1) : std::nullopt;
    });
    if (each * rows == extent && !varies_in_kernel(each) && proves_nonnegative(each))
      return each * *block;
  }
  return std::nullopt;
}

}  // namespace

Expr capacity_of(const Expr& extent) {
  if (const std::optional<Expr> capacity = capacity_by_block(extent)) return *capacity;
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
