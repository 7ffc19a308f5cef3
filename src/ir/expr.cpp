// The polynomial itself: canonical form, arithmetic, substitution, evaluation and printing.
#include "ir/expr.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "ir/number.h"
#include "support/fail.h"
#include "support/float_environment.h"
#include "support/hash.h"

namespace tegula::ir {
namespace {

using Kind = Atom::Kind;

template <typename T>
int order(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int compare_factors(const Term& a, const Term& b) {
  for (size_t i = 0; i < std::min(a.factors.size(), b.factors.size()); ++i) {
    if (const int result = compare(*a.factors[i], *b.factors[i])) return result;
  }
  return order(a.factors.size(), b.factors.size());
}

double as_real(int64_t bits) { return std::bit_cast<double>(bits); }
int64_t as_bits(double value) { return std::bit_cast<int64_t>(value); }

double python_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

int64_t evaluate_real(RealOp op, int64_t a_bits, int64_t b_bits) {
  const DefaultFloatEnvironment environment;
  const double a = as_real(a_bits);
  const double b = as_real(b_bits);
  switch (op) {
    case RealOp::Opaque: return a_bits;
    case RealOp::FromInteger: return as_bits(static_cast<double>(a_bits));
    case RealOp::ToInteger: return static_cast<int64_t>(encode(a, int64, Rounding::Trunc));
    case RealOp::Add: return as_bits(a + b);
    case RealOp::Subtract: return as_bits(a - b);
    case RealOp::Multiply: return as_bits(a * b);
    case RealOp::Divide: return as_bits(a / b);
    case RealOp::FloorDivide: {
      const double rest = std::fmod(a, b);
      const double quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
      if (quotient == 0) return as_bits(std::copysign(0.0, a / b));
      const double below = std::floor(quotient);
      return as_bits(quotient - below > 0.5 ? below + 1 : below);
    }
    case RealOp::Remainder: return as_bits(python_remainder(a, b));
    case RealOp::Power: return as_bits(std::pow(a, b));
    case RealOp::Abs: return as_bits(std::fabs(a));
    case RealOp::Floor: return as_bits(std::floor(a));
    case RealOp::Less: return a < b ? 1 : 0;
    case RealOp::LessEqual: return a <= b ? 1 : 0;
    case RealOp::Equal: return a == b ? 1 : 0;
  }
  bug("unknown real op");
}

[[gnu::noinline]] int64_t evaluate_nested(const Expr& e, const int64_t* symbols,
                                          const int64_t* axes) {
  int64_t sum = e.constant_term();
  for (const Term& term : e.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      if (atom->is_variable()) {
        product *= (atom->is_symbol() ? symbols : axes)[atom->id];
        continue;
      }
      const std::vector<Expr>& operands = atom->operands;
      product *= evaluate_on(*atom, evaluate(operands[0], symbols, axes),
                             operands.size() > 1 ? evaluate(operands[1], symbols, axes) : 0);
    }
    sum += product;
  }
  return sum;
}

/// An atom like `atom` over new operands, simplified afresh.
Expr rebuild(const Atom& atom, const std::vector<Expr>& operands) {
  switch (atom.kind) {
    case Kind::Counter: return counter_symbol(atom.id, operands[0]);
    case Kind::Axis: return axis(atom.id, operands[0]);
    case Kind::FloorDiv: return floor_div(operands[0], operands[1]);
    case Kind::Min: return min(operands[0], operands[1]);
    case Kind::Max: return max(operands[0], operands[1]);
    case Kind::NonNegative: return at_least(operands[0], 0);
    case Kind::IsZero: return equals(operands[0], 0);
    case Kind::Real: return real(static_cast<RealOp>(atom.id), operands[0], operands[1]);
    default: return Expr(atom);
  }
}

Expr substitute(const AtomRef& atom, const Replacement& replace) {
  if (std::optional<Expr> replacement = replace(*atom)) return *replacement;
  std::vector<Expr> operands;
  for (const Expr& operand : atom->operands) operands.push_back(substitute(operand, replace));
  return operands == atom->operands ? Expr(atom) : rebuild(*atom, operands);
}

bool same_variable(const Atom& a, const Atom& b) { return a.kind == b.kind && a.id == b.id; }

std::string literal(int64_t value) {
  // The digits of the lowest value are not an int64 literal.
  return value == std::numeric_limits<int64_t>::min() ? text("(", value + 1, " - 1)") : text(value);
}

std::string spell(const Atom& atom, const Namer& name) {
  if (std::optional<std::string> given = name ? name(atom) : std::nullopt) return *given;
  const std::string operands =
      atom.is_variable()
          ? ""
          : join(atom.operands, ", ", [&](const Expr& e) { return to_string(e, name); });
  switch (atom.kind) {
    case Kind::Scalar:
    case Kind::Loaded:
    case Kind::Size: return text("s", atom.id);
    case Kind::Counter: return text("i", atom.id);
    case Kind::Axis: return text("a", atom.id);
    case Kind::FloorDiv: return text("floor_div(", operands, ")");
    case Kind::Min: return text("min(", operands, ")");
    case Kind::Max: return text("max(", operands, ")");
    case Kind::NonNegative: return text("int64_t(", operands, " >= 0)");
    case Kind::IsZero: return text("int64_t(", operands, " == 0)");
    case Kind::Real: return text("real", atom.id, "(", operands, ")");
  }
  bug("unknown atom");
}

}  // namespace

Expr::Expr(Atom atom) : Expr(std::make_shared<const Atom>(std::move(atom))) {}

Expr::Expr(const AtomRef& atom)
    : terms_(std::make_shared<const std::vector<Term>>(1, Term{1, {atom}})) {}

Expr::Expr(std::vector<Term> terms, int64_t constant) : constant_(constant) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return compare_factors(a, b) < 0; });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ += term.coefficient;
    } else if (!merged.empty() && compare_factors(merged.back(), term) == 0) {
      merged.back().coefficient += term.coefficient;
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty()) terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

const Atom* Expr::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

size_t Expr::hash() const {
  size_t result = constant_;
  for (const Term& term : terms()) {
    result = mix_hash(result, term.coefficient);
    for (const AtomRef& factor : term.factors) {
      result = mix_hash(mix_hash(result, static_cast<size_t>(factor->kind)), factor->id);
    }
  }
  return result;
}

int compare(const Atom& a, const Atom& b) {
  if (&a == &b) return 0;
  if (const int result = order(std::pair(a.kind, a.id), std::pair(b.kind, b.id))) return result;
  for (size_t i = 0; i < a.operands.size(); ++i) {
    if (const int result = compare(a.operands[i], b.operands[i])) return result;
  }
  return 0;
}

int compare(const Expr& a, const Expr& b) {
  if (const int result = order(a.terms().size(), b.terms().size())) return result;
  if (a.terms().data() != b.terms().data()) {
    for (size_t i = 0; i < a.terms().size(); ++i) {
      const Term& left = a.terms()[i];
      const Term& right = b.terms()[i];
      if (const int result = compare_factors(left, right)) return result;
      if (const int result = order(left.coefficient, right.coefficient)) return result;
    }
  }
  return order(a.constant_term(), b.constant_term());
}

Expr scalar_symbol(int id) { return Expr(Atom{Kind::Scalar, id}); }
Expr size_symbol(int id) { return Expr(Atom{Kind::Size, id}); }
Expr loaded_symbol(int id) { return Expr(Atom{Kind::Loaded, id}); }

Expr counter_symbol(int id, const Expr& extent) {
  return extent == 1 ? Expr(0) : Expr(Atom{Kind::Counter, id, {extent}});
}

Expr axis(int position, const Expr& extent) {
  return extent == 1 ? Expr(0) : Expr(Atom{Kind::Axis, position, {extent}});
}

Expr indexed_axis(size_t k) {
  return Expr(Atom{Kind::Axis, kFirstIndexedAxis + static_cast<int>(k)});
}

Expr operator+(const Expr& a, const Expr& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {std::move(terms), a.constant_term() + b.constant_term()};
}

Expr operator-(const Expr& a) { return a * -1; }
Expr operator-(const Expr& a, const Expr& b) { return a + -b; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  for (const Term& left : a.terms()) {
    if (b.constant_term() != 0)
      terms.push_back({left.coefficient * b.constant_term(), left.factors});
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{left.coefficient * right.coefficient, {}});
      std::merge(left.factors.begin(), left.factors.end(), right.factors.begin(),
                 right.factors.end(), std::back_inserter(term.factors),
                 [](const AtomRef& x, const AtomRef& y) { return compare(*x, *y) < 0; });
    }
  }
  if (a.constant_term() != 0) {
    for (const Term& right : b.terms()) {
      terms.push_back({right.coefficient * a.constant_term(), right.factors});
    }
  }
  return {std::move(terms), a.constant_term() * b.constant_term()};
}

Expr real_constant(double value) { return as_bits(value); }

Expr real(RealOp op, const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) {
    return evaluate_real(op, a.constant_term(), b.constant_term());
  }
  return Expr(Atom{Kind::Real, static_cast<int>(op), {a, b}});
}

Expr substitute(const Expr& e, const Replacement& replace) {
  if (e.is_constant()) return e;
  std::vector<Term> terms;
  int64_t constant = e.constant_term();
  for (const Term& term : e.terms()) {
    Expr product = term.coefficient;
    for (const AtomRef& factor : term.factors) product = product * substitute(factor, replace);
    terms.insert(terms.end(), product.terms().begin(), product.terms().end());
    constant += product.constant_term();
  }
  return {std::move(terms), constant};
}

Expr substitute_axes(const Expr& e, std::span<const Expr> index) {
  return substitute(e, [&](const Atom& atom) -> std::optional<Expr> {
    if (atom.kind != Kind::Axis || atom.is_indexed_axis()) return std::nullopt;
    ensure(static_cast<size_t>(atom.id) < index.size(), "an axis outside its domain");
    return index[atom.id];
  });
}

Expr substitute(const Expr& e, const Expr& variable, const Expr& value) {
  if (variable.is_constant()) return e;
  return substitute(e, [&](const Atom& atom) {
    return same_variable(atom, *variable.atom()) ? std::optional(value) : std::nullopt;
  });
}

bool contains(const Expr& e, const std::function<bool(const Atom&)>& test) {
  for (const Term& term : e.terms()) {
    for (const AtomRef& factor : term.factors) {
      if (test(*factor)) return true;
      if (factor->is_variable()) continue;
      for (const Expr& operand : factor->operands) {
        if (contains(operand, test)) return true;
      }
    }
  }
  return false;
}

bool contains(const Expr& e, Atom::Kind kind) {
  return contains(e, [kind](const Atom& atom) { return atom.kind == kind; });
}

bool depends_on(const Expr& e, const Expr& variable) {
  if (variable.is_constant()) return false;
  return contains(e, [&](const Atom& atom) { return same_variable(atom, *variable.atom()); });
}

bool varies_in_kernel(const Expr& e) {
  return contains(e,
                  [](const Atom& a) { return a.kind == Kind::Counter || a.kind == Kind::Loaded; });
}

std::optional<Expr> slope(const Expr& e, const Expr& variable) {
  if (variable.is_constant()) return 0;
  std::vector<Term> terms;
  for (const Term& term : e.terms()) {
    Term rest{term.coefficient, {}};
    for (const AtomRef& factor : term.factors) {
      if (same_variable(*factor, *variable.atom())) continue;
      if (depends_on(Expr(factor), variable)) return std::nullopt;
      rest.factors.push_back(factor);
    }
    const size_t degree = term.factors.size() - rest.factors.size();
    if (degree > 1) return std::nullopt;
    if (degree == 1) terms.push_back(std::move(rest));
  }
  return Expr(std::move(terms), 0);
}

int64_t evaluate_on(const Atom& atom, int64_t a, int64_t b) {
  switch (atom.kind) {
    case Kind::NonNegative: return a >= 0 ? 1 : 0;
    case Kind::IsZero: return a == 0 ? 1 : 0;
    case Kind::FloorDiv: return b <= 0 ? 0 : a / b - (a % b < 0 ? 1 : 0);
    case Kind::Min: return std::min(a, b);
    case Kind::Max: return std::max(a, b);
    default: return evaluate_real(static_cast<RealOp>(atom.id), a, b);
  }
}

int64_t evaluate(const Expr& e, const int64_t* symbols, const int64_t* axes) {
  // Most of a warm call's sizes and guards are sums of symbols, which need no stack frame.
  int64_t sum = e.constant_term();
  for (const Term& term : e.terms()) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() > 1 || !atom.is_symbol()) return evaluate_nested(e, symbols, axes);
    sum += term.coefficient * symbols[atom.id];
  }
  return sum;
}

std::string to_string(const Expr& e, const Namer& name) {
  std::string out;
  const auto append = [&](int64_t coefficient, const std::string& factors) {
    const bool subtract = coefficient < 0 && coefficient != std::numeric_limits<int64_t>::min();
    if (subtract) coefficient = -coefficient;
    if (!out.empty()) out += subtract ? " - " : " + ";
    if (out.empty() && subtract) out += '-';
    if (coefficient != 1 || factors.empty()) out += literal(coefficient);
    if (coefficient != 1 && !factors.empty()) out += " * ";
    out += factors;
  };
  for (const Term& term : e.terms()) {
    append(term.coefficient,
           join(term.factors, " * ", [&](const AtomRef& atom) { return spell(*atom, name); }));
  }
  if (e.constant_term() != 0 || out.empty()) append(e.constant_term(), "");
  return out;
}

}  // namespace tegula::ir
