#include "cpu/product_operands.h"

#include <algorithm>

#include "cpu/prelude/sizes.h"
#include "cpu/vector_loop.h"
#include "passes/statement.h"

namespace tegula::cpu {

using namespace ir;

namespace {

/// The Load that `matrix` is, with zeros where that has no source; or null.
Value padded_load(const Node& matrix) {
  if (matrix.op == Op::Load) return matrix.map.conditions.empty() ? &matrix : nullptr;
  if (!matrix.is(Primitive::Select)) return nullptr;
  const auto [mask, load, fill] =
      std::tie(matrix.operands[0], matrix.operands[1], matrix.operands[2]);
  const bool is_padded = mask->op == Op::Mask && load->op == Op::Load && is_zero(fill) &&
                         mask->map.conditions == load->map.conditions;
  return is_padded ? load : nullptr;
}

}  // namespace

std::optional<Steps> steps_of(const Program& program, const Node& access) {
  if (access.buffer < 0 || !access.map.conditions.empty()) return std::nullopt;
  const Expr offset = passes::offset_of(program, {access.buffer, access.map});
  const std::vector<Expr> axes = axes_of(access.shape);
  const auto at_column = [&](const Expr& column) {
    return substitute_axes(offset, std::vector<Expr>{0, column});
  };
  const std::optional<Expr> row = slope(offset, axes[0]);
  if (!row || contains(*row, Atom::Kind::Axis)) return std::nullopt;
  // A lone column may have any step, and the prelude is fastest with 1.
  if (const std::optional<Expr> column = slope(offset, axes[1]))
    return Steps{at_column(0), *row, axes[1] == 0 ? 1 : *column};
  for (const int64_t width : {16, 32, 64}) {
    const Steps steps{at_column(0), *row, 1, width, at_column(width) - at_column(0)};
    if (offset == steps.start + axes[0] * *row + floor_div(axes[1], width) * steps.block +
                      mod(axes[1], width))
      return steps;
  }
  return std::nullopt;
}

std::optional<Runs> runs_of(const Program& program, const Node& matrix) {
  const Value load = padded_load(matrix);
  const Expr column = axes_of(matrix.shape)[1];
  if (load == nullptr || !load->indices().empty() || column.is_constant()) return std::nullopt;
  std::vector<Expr> parts = load->map.conditions;
  parts.push_back(passes::offset_of(program, {load->buffer, load->map}));
  int64_t length = matrix.shape[1].constant().value_or(INT64_MAX);
  for (const Expr& part : parts) {
    for (const Expr& quotient : quotients_along(part, column))
      length = std::min(length, quotient.atom()->operands[1].constant().value_or(INT64_MAX));
  }
  if (length == INT64_MAX || length * itemsize(matrix.dtype) < simd::kLineBytes / 2)
    return std::nullopt;

  const Expr run = axis(1, matrix.shape[1]);
  const Expr within = axis(2, length);
  for (Expr& part : parts) part = substitute(part, column, run * length + within);
  const Expr start = parts.back() - within;
  parts.back() = start;
  if (std::ranges::any_of(parts, [&](const Expr& part) { return depends_on(part, within); }))
    return std::nullopt;
  parts.pop_back();
  return Runs{load->buffer, length, {start, parts}};
}

}  // namespace tegula::cpu
