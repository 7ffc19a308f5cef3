#include "cpu/access_form.h"

#include <algorithm>

#include "cpu/vector_loop.h"

namespace tegula::cpu {

using namespace ir;

AccessCost access_cost(const Expr& offset, const Expr& coordinate, int lanes, bool is_store,
                       bool is_gathered) {
  using enum AccessForm;
  // On Zen 3 an instruction takes about 0.13 ns, and a lane that goes by itself three of them.
  constexpr int kLane = 3;
  if (is_gathered) return {Gathered, kLane * lanes};
  const Expr known = substitute(offset, [](const Atom& atom) {
    return atom.is_indexed_axis() ? std::optional(loaded_symbol(atom.id)) : std::nullopt;
  });
  const std::optional<Expr> step = slope(known, coordinate);
  if (step == 0) return {Broadcast, 1};
  if (step == 1 || step == -1) return {Contiguous, step == 1 ? 1 : 3};

  const std::vector<Expr> quotients = quotients_along(known, coordinate);
  std::vector<Expr> short_ones = quotients;
  std::erase_if(short_ones, [&](const Expr& quotient) {
    return quotient.atom()->operands[1].constant().value_or(INT64_MAX) >= 2 * lanes;
  });
  if (short_ones.empty() && !step) return {Stretches, 3};
  if (const std::optional<int64_t> period = period_of(short_ones, lanes); period && !is_store) {
    const LanePatterns patterns({coordinate, lanes, *period, floor_div(coordinate, *period)});
    if (const auto runs = patterns.runs_of(known, patterns.inside().value()))
      return {Shuffled, 3 * static_cast<int>(runs->size())};
  }
  return step ? AccessCost{Strided, kLane * lanes} : AccessCost{ByLane, 2 * kLane * lanes};
}

}  // namespace tegula::cpu
