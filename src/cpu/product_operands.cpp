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
  const auto at = [&](const Expr& row, const Expr& column) {
    return substitute_axes(offset, std::vector<Expr>{row, column});
  };
  const auto step_along = [&](const Expr& coordinate) {
    const std::optional<Expr> step = slope(offset, coordinate);
    return step && !contains(*step, Atom::Kind::Axis) ? step : std::nullopt;
  };
  const std::optional<Expr> row = step_along(axes[0]), column = step_along(axes[1]);
  const Expr start = at(0, 0);
  // A lone column may have any step, and the prelude is fastest with 1.
  if (row && column) return Steps{start, *row, axes[1] == 0 ? 1 : *column};
  for (const int64_t side : {16, 32, 64}) {
    const Expr block = (row ? at(0, side) : at(side, 0)) - start;
    const Expr& cut = axes[row ? 1 : 0];
    const Expr rest = offset - start - floor_div(cut, side) * block - mod(cut, side);
    if (row && rest == axes[0] * *row) return Steps{start, *row, 1, side, block};
    // With a column step of 1, the prelude would take the rows for contiguous.
    if (column && rest == axes[1] * *column && proves_nonnegative(*column - side) &&
        side * itemsize(program.buffers[access.buffer].dtype) >= simd::kLeastDeepBlockBytes)
      return Steps{start, 1, *column, 0, block, side};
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
