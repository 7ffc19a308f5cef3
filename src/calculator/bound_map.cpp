#include "calculator/bound_map.h"

#include <algorithm>

#include "support/fail.h"

namespace tegula::calculator {

BoundExpr::BoundExpr(const ir::Expr& e, const int64_t* symbols) : constant_(e.constant_term()) {
  const auto is_constant = [](const BoundExpr& operand) { return operand.terms_.empty(); };
  for (const ir::Term& term : e.terms()) {
    Term bound{term.coefficient, {}};
    for (const ir::AtomRef& atom : term.factors) {
      Factor factor{atom.get(), {}};
      if (!atom->is_variable()) {
        for (const ir::Expr& operand : atom->operands)
          factor.operands.emplace_back(operand, symbols);
      }
      if (atom->is_symbol()) {
        bound.coefficient *= symbols[atom->id];
      } else if (!atom->is_variable() && std::ranges::all_of(factor.operands, is_constant)) {
        bound.coefficient *= factor.at(nullptr);
      } else {
        bound.factors.push_back(std::move(factor));
      }
    }
    if (bound.factors.empty()) {
      constant_ += bound.coefficient;
    } else {
      terms_.push_back(std::move(bound));
    }
  }
}

int64_t BoundExpr::at(const int64_t* point) const {
  int64_t sum = constant_;
  for (const Term& term : terms_) {
    int64_t product = term.coefficient;
    for (const Factor& factor : term.factors) product *= factor.at(point);
    sum += product;
  }
  return sum;
}

int64_t BoundExpr::Factor::at(const int64_t* point) const {
  if (operands.empty()) return point[atom->id];  // NOLINT(clang-analyzer-core.NullDereference)
  return ir::evaluate_on(*atom, operands[0].at(point),
                         operands.size() > 1 ? operands[1].at(point) : 0);
}

BoundMap::BoundMap(const ir::IndexMap& map, const int64_t* symbols) {
  for (const ir::Expr& e : map.index) index.emplace_back(e, symbols);
  for (const ir::Expr& e : map.conditions) conditions.emplace_back(e, symbols);
}

bool BoundMap::has_source(const int64_t* point) const {
  return std::ranges::all_of(conditions, [&](const BoundExpr& e) { return e.at(point) >= 0; });
}

int64_t BoundMap::offset_of(const int64_t* point, std::span<const int64_t> shape,
                            std::span<const int64_t> strides) const {
  int64_t offset = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const int64_t place = index[dim].at(point);
    ensure(place >= 0 && place < shape[dim], "an index is out of bounds");
    offset += place * strides[dim];
  }
  return offset;
}

}  // namespace tegula::calculator
