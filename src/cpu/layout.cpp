#include "cpu/layout.h"

#include "cpu/product_blocks.h"
#include "cpu/shared_loads.h"
#include "cpu/short_dims.h"
#include "cpu/target.h"
#include "passes/sweeps.h"

namespace tegula::cpu {

using namespace ir;
using namespace passes;

namespace {

/// Instructions for each element, with lanes along `dim`.
double cost_along(const Sweep& sweep, size_t dim, double runs, double extent,
                  std::span<const Stride> strides, const Target& target) {
  const bool is_reduced = reduces(sweep) && dim + 1 == sweep.front().domain().size();
  double per_vector = 0;
  double folds = 0;
  for (const Statement& statement : sweep) {
    per_vector += statement.cost;
    if (statement.reduce != nullptr) (is_reduced ? folds : per_vector) += is_reduced ? 1 : 2;
  }
  for (const Stride& stride : strides) per_vector += access_instructions(stride, extent, target);
  const double fold =
      fold_instructions(sweep.front().domain().back().is_constant() ? runs : 1, target);
  return (run_instructions(extent, per_vector, target) + folds * fold) / extent;
}

Block lay_out(Builder& builder, const Node& kernel, CostModel& model) {
  const SweepRules rules = {
      .cost_along = cost_along,
      // The rows of a staged tile then spread over the cache's sets.
      .staging_padding = 32,
      .matmul = matmul_rules(kernel.note->schedule.value(), model.target().machine),
      .copies_transpose = true,
      .takes_any_matrix = true,
      .parts_sweeps = true};
  // Reloading a value from the nearest cache costs about as much as a load and a widening.
  const StoragePrices near = {.shared = 2, .broadcast = 2, .row_value = 2, .keeps_strided = true};
  const Block keep = make_sweeps(builder, kernel, near, rules, model);
  const Expr bytes = local_bytes(builder.program(), keep);
  const Expr fits = at_least(kernel.note->schedule.value().kept_bytes, bytes);
  // A product is cut to fit the cache already.
  if (fits == 1 || any_node(kernel.body, Op::Matmul)) return keep;
  const double price = round_trip_instructions(model.target(), 2);
  const Block stream = make_sweeps(builder, kernel, {price, price, price}, rules, model);
  if (local_bytes(builder.program(), stream) == bytes) return keep;
  if (fits == 0) return stream;
  return builder.build_block([&] {
    builder.add({.op = Op::When, .condition = fits, .body = keep});
    builder.add({.op = Op::When, .condition = 1 - fits, .body = stream});
  });
}

}  // namespace

Program layout(const Program& program, const Target& target) {
  CostModel model(target);
  return rewrite_kernels(program, [&](Builder& builder, const Node& kernel) {
    const Sizes& sizes = kernel.note->sizes[0];
    return share_loads(
        builder, join_short_dims(builder, lay_out(builder, kernel, model), sizes, target), sizes);
  });
}

}  // namespace tegula::cpu
