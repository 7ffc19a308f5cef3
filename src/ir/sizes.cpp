#include "ir/sizes.h"

#include <algorithm>

namespace tegula::ir {

int64_t Sizes::of(const Atom& atom, std::span<const int64_t> axes) const {
  constexpr int64_t kMiddlingSize = 1024;
  if (atom.kind == Atom::Kind::Counter) return 0;
  if (atom.kind == Atom::Kind::Axis) return atom.id < std::ssize(axes) ? axes[atom.id] : 0;
  if (atom.is_symbol()) {
    if (knows(atom.id)) return hints_.values[atom.id].value_or(0);
    const auto loop = hints_.loops.find(atom.id);
    if (loop == hints_.loops.end()) return kMiddlingSize;
    return std::max<int64_t>(of(loop->second) - 1, 0) / 2;
  }
  const auto operand = [&](size_t k) {
    return k < atom.operands.size() ? of(atom.operands[k], axes) : 0;
  };
  return evaluate_on(atom, operand(0), operand(1));
}

int64_t Sizes::of(const Expr& e, std::span<const int64_t> axes) const {
  int64_t sum = e.constant_term();
  for (const Term& term : e.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& factor : term.factors) product *= of(*factor, axes);
    sum += product;
  }
  return sum;
}

double Sizes::extent(const Expr& e) const {
  const bool is_ragged = !e.is_constant() && varies_in_kernel(e);
  return std::max(static_cast<double>(of(is_ragged ? upper_bound(e).value_or(e) : e)), 1.0);
}

double Sizes::count(std::span<const Expr> shape) const {
  double count = 1;
  for (const Expr& e : shape) count *= extent(e);
  return count;
}

}  // namespace tegula::ir
