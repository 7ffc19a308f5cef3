#include "ops/magnitudes.h"

#include <bit>
#include <cmath>

#include "ops/common.h"

namespace tegula::ops {
namespace {

using ir::Atom;
using ir::real;
using ir::real_constant;
using ir::RealOp;

/// Hours of iterations that take a nanosecond each.
constexpr int64_t kMostTrips = int64_t{1} << 44;

Expr as_real(const Expr& integer) { return real(RealOp::FromInteger, integer); }
Expr is_at_most(const Expr& a, double limit) {
  return real(RealOp::LessEqual, a, real_constant(limit));
}

/// Bounds on integers, as floats, which cannot wrap. None is negative, so their bits are in order.
class Bounds {
 public:
  /// With `reads_sizes`, a bound depends on the call. Without, it is a constant.
  explicit Bounds(bool reads_sizes) : reads_sizes_(reads_sizes) {}

  Expr magnitude(const Expr& e) const {
    if (is_read(e)) return real(RealOp::Abs, as_real(e));
    return ir::max(extent(e, true), extent(e, false));
  }

 private:
  bool is_read(const Expr& e) const {
    return e.is_constant() || (reads_sizes_ && trace().example(e));
  }

  /// How far `e` can go above 0, or below it.
  Expr extent(const Expr& e, bool above) const {
    const auto constant = static_cast<double>(e.constant_term());
    Expr sum = real_constant((constant > 0) == above ? std::fabs(constant) : 0);
    for (const ir::Term& term : e.terms()) {
      Expr product = real_constant(std::fabs(static_cast<double>(term.coefficient)));
      for (const ir::AtomRef& factor : term.factors) {
        product = real(RealOp::Multiply, product,
                       term.factors.size() > 1 || is_read(Expr(factor))
                           ? magnitude(Expr(factor))
                           : extent(*factor, above == (term.coefficient > 0)));
      }
      sum = real(RealOp::Add, sum, product);
    }
    return sum;
  }

  Expr extent(const Atom& atom, bool above) const {
    const auto of_operand = [&](size_t k) { return extent(atom.operands[k], above); };
    switch (atom.kind) {
      case Atom::Kind::Size: return real_constant(above ? kReach : 0);
      case Atom::Kind::Counter: return above ? ir::min(of_operand(0), as_real(kMostTrips)) : 0;
      case Atom::Kind::FloorDiv: return of_operand(0);
      case Atom::Kind::Min:
      case Atom::Kind::Max:
        return (above == (atom.kind == Atom::Kind::Min) ? ir::min : ir::max)(of_operand(0),
                                                                             of_operand(1));
      case Atom::Kind::NonNegative:
      case Atom::Kind::IsZero: return real_constant(1);
      default: return real_constant(0x1p63);
    }
  }

  bool reads_sizes_;
};

Expr clamped(const Expr& e, int64_t limit) { return ir::min(ir::max(e, -limit), limit); }

}  // namespace

bool may_be_huge(const Expr& e) {
  const int64_t constant = e.constant_term();
  return constant < -kReach || constant > kReach || ir::contains(e, [](const Atom& atom) {
           using Kind = Atom::Kind;
           return atom.kind == Kind::Scalar || atom.kind == Kind::Loaded || atom.kind == Kind::Real;
         });
}

Expr within_reach(const Expr& e) { return may_be_huge(e) ? clamped(e, kReach) : e; }

Expr exact(RealOp op, const Expr& a, const Expr& b) {
  Expr result = op == RealOp::Multiply ? a * b : (op == RealOp::Add ? a + b : a - b);
  const auto is_small = [&](bool reads_sizes) {
    const Bounds bounds(reads_sizes);
    return is_at_most(
        real(op == RealOp::Multiply ? op : RealOp::Add, bounds.magnitude(a), bounds.magnitude(b)),
        0x1.fp62);
  };
  const int64_t neutral = op == RealOp::Multiply ? 1 : 0;
  if (b == neutral || (a == neutral && op != RealOp::Subtract) || is_small(false) == 1)
    return result;

  // Wrapping moves a result by a multiple of 2^64, which is far more than rounding does.
  const Expr error = real(RealOp::Subtract, real(op, as_real(a), as_real(b)), as_real(result));
  Expr fits = is_at_most(real(RealOp::Abs, error), 0x1p62);
  const std::string message =
      "the result does not fit int64. Make an operand a float first, as in `n * 1.0`";
  if (fits == 1) return result;
  if (fits == 0 && !Trace::is_active()) reject(ErrorKind::Overflow, message);
  if (!trace().example(fits)) {
    // A bound that the host checks keeps the check out of the loop.
    const Expr bounded = is_small(true);
    if (trace().example(bounded) == 1) fits = bounded;
  }
  trace().expect(fits, ErrorKind::Overflow, message);
  return result;
}

bool is_limit(const Expr& guard) {
  return ir::contains(guard, [](const Atom& atom) {
    return atom.kind == Atom::Kind::Real && static_cast<RealOp>(atom.id) == RealOp::LessEqual &&
           atom.operands[1].is_constant() &&
           std::bit_cast<double>(atom.operands[1].constant_term()) >= kMostElements;
  });
}

Expr trip_count(const Expr& start, const Expr& stop, const Expr& step) {
  Expr forward = ir::at_least(within_reach(step), 0);
  if (trace().example(forward)) forward = trace().specialize(forward);
  const Expr sign = 2 * forward - 1;
  const auto count = [&](const Expr& distance, const Expr& stride) {
    return ir::ceil_div(distance, ir::max(stride * sign, 1));
  };
  // With such a step, a loop never gets to a distant stop, so that may as well be nearer.
  constexpr int64_t kShortStep = kReach / kMostTrips;
  const Expr has_short_step = ir::equals(clamped(step, kShortStep), step);
  if (!may_be_huge(stop - start)) return count((stop - start) * sign, within_reach(step));
  if (!may_be_huge(start) && has_short_step == 1)
    return count((within_reach(stop) - start) * sign, step);

  const Expr rough =
      real(RealOp::Multiply, real(RealOp::Subtract, as_real(stop), as_real(start)), as_real(sign));
  const Expr is_near = is_at_most(real(RealOp::Abs, rough), 0x1.8p61);
  const Expr is_endless = 1 - is_at_most(rough, 0x1.8p61);
  trace().expect(
      1 - is_endless * (1 - has_short_step), ErrorKind::Overflow,
      "start and stop are more than 2^61 apart. Loop over a count, and work the position "
      "out from it");
  // The prover must not see the terms, which may wrap where they are not used.
  const Expr distance = real(RealOp::Opaque, is_near * (stop - start) * sign + is_endless * kReach);
  const Expr stride = real(RealOp::Opaque, clamped(step, int64_t{1} << 62));
  return within_reach(real(RealOp::Opaque, count(distance, stride)));
}

}  // namespace tegula::ops
