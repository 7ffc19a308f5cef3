#include "cpu/loop_nest.h"

#include <algorithm>

namespace tegula::cpu {

using namespace ir;

LoopNest LoopNest::inside(const Node& region) const {
  // A carry into a third loop is too rare to be worth its arithmetic.
  constexpr size_t kDeepest = 2;
  if (region.op != Op::Parallel && region.op != Op::Loop) return *this;
  LoopNest nest = *this;
  for (size_t dim = 0; dim < region.symbols.size(); ++dim) {
    if (!region.symbols[dim].is_constant())
      nest.loops_.insert(nest.loops_.begin(), {region.symbols[dim], region.shape[dim]});
  }
  nest.loops_.resize(std::min(nest.loops_.size(), kDeepest));
  return nest;
}

bool LoopNest::steps(const Expr& e) const {
  return !loops_.empty() && depends_on(e, loops_[0].counter);
}

Expr LoopNest::in_next_run(const Expr& e) const {
  if (loops_.empty()) return e;
  const Loop& inner = loops_[0];
  const Expr onward = substitute(e, inner.counter, inner.counter + 1);
  if (loops_.size() == 1) return onward;
  const Expr& outer = loops_[1].counter;
  const Expr anew = substitute(substitute(e, inner.counter, 0), outer, outer + 1);
  return choose(at_least(inner.counter + 1, inner.extent), anew, onward);
}

}  // namespace tegula::cpu
