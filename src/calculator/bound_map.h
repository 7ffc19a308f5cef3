// Index expressions with the symbols' present values put in, so that each point pays only for what
// depends on it. Nothing is simplified: the calculator must not share the prover's mistakes.
#pragma once

#include "ir/index_map.h"

namespace tegula::calculator {

class BoundExpr {
 public:
  BoundExpr(const ir::Expr& e, const int64_t* symbols);

  int64_t at(const int64_t* point) const;

 private:
  struct Factor {
    const ir::Atom* atom;
    /// Empty for an axis.
    std::vector<BoundExpr> operands;

    int64_t at(const int64_t* point) const;
  };
  struct Term {
    int64_t coefficient;
    std::vector<Factor> factors;
  };

  int64_t constant_;
  std::vector<Term> terms_;
};

/// `map` must outlive it.
struct BoundMap {
  BoundMap(const ir::IndexMap& map, const int64_t* symbols);

  bool has_source(const int64_t* point) const;
  int64_t offset_of(const int64_t* point, std::span<const int64_t> shape,
                    std::span<const int64_t> strides) const;

  std::vector<BoundExpr> index, conditions;
};

}  // namespace tegula::calculator
