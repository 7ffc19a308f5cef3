#include "cpu/layout.h"

#include <cmath>

#include "cpu/matmul.h"
#include "passes/rows.h"
#include "passes/sweeps.h"

namespace tegula::cpu {

using namespace ir;
using namespace passes;

namespace {

/// Reloading a kept value costs about as much as a load and a widening.
constexpr StoragePolicy kKeep = {Buffer::Kind::Local, 2, 2, 2};
/// Beyond the cache, a round trip to memory costs as much as a few transcendental functions.
constexpr StoragePolicy kStream = {Buffer::Kind::Local, 40, 40, 40};
/// A core's share of a typical last-level cache. On Zen 3, softmax and a quantising norm at a width
/// of 262144 took 0.6 times as long with their values kept there as computed anew.
constexpr int64_t kMostKeptBytes = int64_t{4} << 20;

/// Rough instructions per element with lanes along `dim`.
double cost_along(const Sweep& sweep, std::span<const Expr> offsets, size_t dim, int lanes) {
  constexpr double kFoldCost = 20;
  const Shape& domain = sweep.front().domain();
  const bool is_reduced = reduces(sweep) && dim + 1 == domain.size();
  const Expr coordinate = axis(static_cast<int>(dim), domain[dim]);
  const double extent = nominal_count({&domain[dim], 1});

  double per_vector = 0;
  double per_run = 0;
  for (const Statement& statement : sweep) {
    per_vector += statement.cost;
    if (statement.reduce != nullptr)
      (is_reduced ? per_run : per_vector) += is_reduced ? kFoldCost : 2;
  }
  for (const Expr& offset : offsets) {
    // An index that divides the coordinate is mostly contiguous or constant, but takes checking.
    const std::optional<Expr> step = slope(offset, coordinate);
    if (!step) per_vector += lanes / 2.0;
    if (step && *step != 0 && *step != 1 && *step != -1) per_vector += 2.0 * lanes;
  }
  return (std::ceil(extent / lanes) * per_vector + per_run) / extent;
}

Block choose_schedule(Builder& builder, const Block& body, int lanes) {
  const SweepRules rules = {
      .cost_along = [lanes](const Sweep& sweep, std::span<const Expr> offsets,
                            size_t dim) { return cost_along(sweep, offsets, dim, lanes); },
      // The rows of a staged tile then spread over the cache's sets.
      .staging_padding = 32,
      .matmul = matmul_rules(),
      .copies_transpose = true};
  const Block keep = make_sweeps(builder, body, kKeep, rules);
  const Expr bytes = local_bytes(builder.program(), keep);
  const Expr fits = at_least(kMostKeptBytes, bytes);
  // A product is cut to fit the cache already.
  if (fits == 1 || any_node(body, Op::Matmul)) return keep;
  const Block stream = make_sweeps(builder, body, kStream, rules);
  if (local_bytes(builder.program(), stream) == bytes) return keep;
  if (fits == 0) return stream;
  return builder.build_block([&] {
    builder.add({.op = Op::When, .condition = fits, .body = keep});
    builder.add({.op = Op::When, .condition = 1 - fits, .body = stream});
  });
}

}  // namespace

Program layout(const Program& program, int lanes) {
  return rewrite_kernels(program, [&](Builder& builder, const Block& body) {
    return choose_schedule(builder, body, lanes);
  });
}

}  // namespace tegula::cpu
