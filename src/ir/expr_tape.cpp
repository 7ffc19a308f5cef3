#include "ir/expr_tape.h"

#include <map>

#include "support/small_buffer.h"

namespace tegula::ir {

class ExprTape::Writer {
 public:
  explicit Writer(std::vector<Instruction>& instructions) : instructions_(instructions) {}

  int value_of(const Expr& e) {
    if (const auto found = values_.find(e); found != values_.end()) return found->second;
    const int value = e.atom() != nullptr ? add_atom(e.terms()[0].factors[0]) : add_sum(e);
    values_.emplace(e, value);
    return value;
  }

 private:
  using Kind = Instruction::Kind;

  int add(Instruction instruction) {
    instructions_.push_back(std::move(instruction));
    return static_cast<int>(instructions_.size());
  }

  int add_atom(const AtomRef& atom) {
    if (atom->is_symbol()) return add({Kind::Symbol, atom->id});
    const int a = value_of(atom->operands.front());
    return add({.kind = Kind::Atom, .a = a, .b = value_of(atom->operands.back()), .atom = atom});
  }

  int add_sum(const Expr& e) {
    if (e.is_constant()) return add({.kind = Kind::Sum, .offset = e.constant_term()});
    int sum = 0;
    for (const Term& term : e.terms()) {
      int product = value_of(Expr(term.factors[0]));
      for (const AtomRef& factor : std::span(term.factors).subspan(1))
        product = add({Kind::Product, product, value_of(Expr(factor))});
      sum = add({Kind::Sum, product, sum, term.coefficient, sum == 0 ? e.constant_term() : 0});
    }
    return sum;
  }

  std::vector<Instruction>& instructions_;
  std::map<Expr, int, ExprOrder> values_;
};

ExprTape::ExprTape(std::span<const Expr> exprs) {
  Writer writer(instructions_);
  for (const Expr& e : exprs) results_.push_back(writer.value_of(e));
}

void ExprTape::evaluate(const int64_t* symbols, int64_t* results) const {
  const SmallBuffer<int64_t, 512> buffer(instructions_.size() + 1);
  int64_t* const values = buffer.data();
  int64_t* last = values;
  *last = 0;
  for (const Instruction& i : instructions_) {
    switch (i.kind) {
      case Instruction::Kind::Symbol: *++last = symbols[i.a]; break;
      case Instruction::Kind::Product: *++last = values[i.a] * values[i.b]; break;
      case Instruction::Kind::Sum: *++last = i.scale * values[i.a] + values[i.b] + i.offset; break;
      case Instruction::Kind::Atom: *++last = evaluate_on(*i.atom, values[i.a], values[i.b]); break;
    }
  }
  for (const int result : results_) *results++ = values[result];
}

}  // namespace tegula::ir
