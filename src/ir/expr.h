// Symbolic 64-bit integers: sizes, indices, guards and run-time scalars.
//
// An Expr is a polynomial over atoms in one canonical form, so equal polynomials compare equal.
// There is no remainder atom: `a % b` is `a - b * (a / b)`. Splitting a flat index into
// coordinates and joining them again then cancels by plain algebra, which is what lets reshapes
// vanish from addresses.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace tegula::ir {

struct Atom;
using AtomRef = std::shared_ptr<const Atom>;

struct Term {
  int64_t coefficient;
  std::vector<AtomRef> factors;  ///< sorted, with repeats
};

class Expr {
 public:
  Expr(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  explicit Expr(Atom atom);
  explicit Expr(const AtomRef& atom);
  /// Sorts and merges `terms`. A term without factors joins the constant.
  Expr(std::vector<Term> terms, int64_t constant);

  std::span<const Term> terms() const {
    return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
  }
  int64_t constant_term() const { return constant_; }
  bool is_constant() const { return terms_ == nullptr; }
  std::optional<int64_t> constant() const {
    return is_constant() ? std::optional(constant_) : std::nullopt;
  }
  /// The atom, if that is all there is.
  const Atom* atom() const;
  size_t hash() const;

 private:
  std::shared_ptr<const std::vector<Term>> terms_;
  int64_t constant_ = 0;
};

/// Arithmetic on run-time floats, whose Exprs hold the bits of a double. The host does all that it
/// can, and kernels do only exact operations, so every target sees the same bits.
enum class RealOp {
  Opaque,  ///< an integer as it is, about which nothing may be proved since it may have wrapped
  FromInteger,
  ToInteger,  ///< truncates; saturates; NaN gives 0
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,  ///< Python's //
  Remainder,    ///< Python's %
  Power,
  Abs,
  Floor,
  Less,
  LessEqual,
  Equal,
};

struct Atom {
  enum class Kind {
    Scalar,    ///< a symbol with any value
    Size,      ///< a symbol that is at least 0
    Loaded,    ///< a symbol with any value, which a kernel reads from memory
    Counter,   ///< a kernel's loop's symbol, in [0, operands[0])
    Axis,      ///< coordinate `id` of an index map's domain, in [0, operands[0])
    FloorDiv,  ///< of operands[0] by operands[1] > 0; evaluates to 0 if the divisor is not
    Min,
    Max,
    NonNegative,  ///< 1 if operands[0] >= 0, else 0
    IsZero,
    Real,  ///< RealOp `id`
  };

  Kind kind;
  int id = 0;
  std::vector<Expr> operands = {};

  bool is_symbol() const { return kind <= Kind::Counter; }
  bool is_variable() const { return kind <= Kind::Axis; }
  bool is_indexed_axis() const { return kind == Kind::Axis && operands.empty(); }
};

/// A total order that does not depend on addresses, so that generated source is reproducible.
int compare(const Expr& a, const Expr& b);
int compare(const Atom& a, const Atom& b);
inline bool operator==(const Expr& a, const Expr& b) { return compare(a, b) == 0; }

struct ExprOrder {
  bool operator()(const Expr& a, const Expr& b) const { return compare(a, b) < 0; }
};

Expr scalar_symbol(int id);
Expr size_symbol(int id);
Expr loaded_symbol(int id);
/// These two are the constant 0 when `extent` is the constant 1.
Expr counter_symbol(int id, const Expr& extent);
Expr axis(int position, const Expr& extent);
/// In the map of a load or a write: its index operand k. Like any Axis it differs from point to
/// point, but it has no range, and composing maps leaves it alone.
inline constexpr int kFirstIndexedAxis = 64;
Expr indexed_axis(size_t k);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);
Expr operator*(const Expr& a, const Expr& b);

// These three need `b > 0` wherever their result is used.
Expr floor_div(const Expr& a, const Expr& b);
Expr ceil_div(const Expr& a, const Expr& b);
Expr mod(const Expr& a, const Expr& b);

Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);

// Conditions are 0 or 1, so `a * b` is their conjunction and `1 - a` a negation.
Expr at_least(const Expr& a, const Expr& b);
Expr equals(const Expr& a, const Expr& b);
Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false);

Expr real_constant(double value);
Expr real(RealOp op, const Expr& a, const Expr& b = 0);

/// True only if `e >= 0` follows from the ranges of its variables.
bool proves_nonnegative(const Expr& e);

/// Replaces, all at once, each atom for which `replace` gives something, and simplifies.
using Replacement = std::function<std::optional<Expr>(const Atom&)>;
Expr substitute(const Expr& e, const Replacement& replace);
/// Replaces axis k by `index[k]`.
Expr substitute_axes(const Expr& e, std::span<const Expr> index);
/// Replaces one variable.
Expr substitute(const Expr& e, const Expr& variable, const Expr& value);

/// Whether the value of `e` depends on an atom that passes `test`. Extents do not count.
bool contains(const Expr& e, const std::function<bool(const Atom&)>& test);
bool contains(const Expr& e, Atom::Kind kind);
bool depends_on(const Expr& e, const Expr& variable);
/// Whether `e` depends on a Counter or a Loaded symbol, so that the host cannot evaluate it.
bool varies_in_kernel(const Expr& e);

/// At least `e` throughout a kernel, and known to the host. A tile's `min(64, n - 64 * i)`
/// gives 64.
std::optional<Expr> upper_bound(const Expr& e);

/// `s` where `e = s * variable + rest` and neither part depends on the variable.
std::optional<Expr> slope(const Expr& e, const Expr& variable);

/// `symbols` is indexed by id. Arithmetic wraps.
int64_t evaluate(const Expr& e, const int64_t* symbols, const int64_t* axes = nullptr);
/// An atom that is no variable, given the values of its operands.
int64_t evaluate_on(const Atom& atom, int64_t a, int64_t b);

/// Valid C++ too, given `floor_div`, `min` and `max`. `name` may choose how an atom is written.
using Namer = std::function<std::optional<std::string>(const Atom&)>;
std::string to_string(const Expr& e, const Namer& name = {});

}  // namespace tegula::ir
