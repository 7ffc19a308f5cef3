#include "export/shared_expressions.h"

#include <map>
#include <set>

namespace tegula {
namespace {

using ir::Atom;
using ir::AtomRef;
using ir::Expr;

/// Counts the atoms as text would have them, but only as far as `budget` goes.
bool fits(const Expr& e, int& budget) {
  for (const ir::Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (--budget < 0) return false;
      if (factor->is_symbol()) continue;
      for (const Expr& operand : factor->operands) {
        if (!fits(operand, budget)) return false;
      }
    }
  }
  return true;
}

class Definer {
 public:
  Definer(ir::Signature& signature, int& symbol_count)
      : signature_(signature), symbol_count_(symbol_count) {
    for (const ir::Signature::Array& array : signature.arrays) {
      for (int i = 0; i < 2 * std::ssize(array.strides); ++i) known_.insert(array.first_symbol + i);
    }
    known_.insert(signature.scalar_symbols.begin(), signature.scalar_symbols.end());
    for (const auto& definition : signature.definitions) known_.insert(definition.symbol);
  }

  void shorten(Expr& e) {
    constexpr int kMostAtoms = 24;
    if (int budget = kMostAtoms; !fits(e, budget)) e = rebuilt(e);
  }

 private:
  Expr rebuilt(const Expr& e) {
    std::vector<ir::Term> terms(e.terms().begin(), e.terms().end());
    for (ir::Term& term : terms) {
      for (AtomRef& factor : term.factors) factor = rebuilt(factor);
    }
    return {std::move(terms), e.constant_term()};
  }

  AtomRef rebuilt(const AtomRef& original) {
    if (original->is_symbol()) return original;
    if (const auto found = seen_.find(original); found != seen_.end()) return found->second;
    Atom atom = *original;
    for (Expr& operand : atom.operands) operand = rebuilt(operand);
    AtomRef result = std::make_shared<const Atom>(std::move(atom));
    const Expr value(result);
    if (!ir::contains(value,
                      [&](const Atom& a) { return a.is_symbol() && !known_.contains(a.id); })) {
      const auto [entry, is_new] = symbols_.try_emplace(value, symbol_count_);
      if (is_new) {
        signature_.definitions.push_back({symbol_count_, value});
        known_.insert(symbol_count_++);
      }
      result = std::make_shared<const Atom>(Atom{Atom::Kind::Scalar, entry->second});
    }
    return seen_[original] = result;
  }

  ir::Signature& signature_;
  int& symbol_count_;
  /// The symbols that have their values before any step.
  std::set<int> known_;
  std::map<AtomRef, AtomRef> seen_;
  std::map<Expr, int, ir::ExprOrder> symbols_;
};

}  // namespace

void define_shared_expressions(ir::Signature& signature, Script& script) {
  Definer definer(signature, script.symbol_count);
  for (codegen::KernelCode& code : script.kernels) {
    for (Expr& parameter : code.parameters) definer.shorten(parameter);
    for (Expr* e : {&code.iterations, &code.scratch_bytes, &code.iteration_work})
      definer.shorten(*e);
  }
}

}  // namespace tegula
