#include "cpu/dense_columns.h"

#include <algorithm>

#include "cpu/sweep_facts.h"

namespace tegula::cpu {

using namespace ir;

DenseColumns::DenseColumns(Context& context, const Node& sweep, Knowledge pieces,
                           const Totals& totals, NodePrinter& nodes)
    : c_(context),
      sweep_(sweep),
      row_(axes_of(sweep.shape).back()),
      column_(axes_of(sweep.shape)[sweep.vector_axis]),
      width_(sweep.shape[sweep.vector_axis]),
      pieces_(std::move(pieces)),
      body_(context.program, sweep, pieces_),
      totals_(totals),
      nodes_(nodes) {}

Expr DenseColumns::condition(const Expr& first, const Expr& end) const {
  if (row_.is_constant() || column_.is_constant() ||
      c_.sizes().extent(width_) > c_.target.rates.widest_dense)
    return 0;
  const auto moves = [&](const Expr& e) { return depends_on(e, row_) || depends_on(e, column_); };
  Expr holds = 1;
  for (const Node* node : sweep_.body) {
    if (std::ranges::count(body_.totals(), node) > 0) continue;
    // The lanes of a mask have no addresses.
    if (node->op == Op::Reduce && node->dtype == bool_) return 0;
    if (std::ranges::any_of(node->map.conditions, moves) || !node->indices().empty()) return 0;
    if (std::ranges::none_of(node->map.index, moves)) continue;
    if (node->op != Op::Load && node->op != Op::Store) return 0;
    const Expr offset = body_.restated(c_.offset_of(*node));
    const std::optional<Expr> step = slope(offset, row_);
    if (!step || slope(offset, column_) != 1 || contains(*step, Atom::Kind::Axis)) return 0;
    holds = min(holds, equals(*step, width_));
  }
  if (c_.sizes().of(holds) == 0) return 0;
  for (const auto& [quotient, symbol] : pieces_.quotients) {
    const std::vector<Expr>& operands = quotient.atom()->operands;
    if (slope(operands[0], row_) != 1 || c_.sizes().of(operands[1]) < c_.target.tree.chunk)
      return 0;
    holds =
        min(holds, equals(substitute(quotient, row_, first), substitute(quotient, row_, end - 1)));
  }
  return holds;
}

void DenseColumns::add_rows(const Expr& first, const Expr& end) {
  const Expr period = c_.target.tree.lanes * width_;
  const std::string j = c_.print(column_);
  c_.out.line("const int64_t ", c_.print(row_), " = ", c_.print(first), ";");
  for (const auto& [quotient, symbol] : pieces_.quotients)
    c_.out.line("const int64_t ", c_.print(symbol), " = ", c_.print(quotient), ";");
  c_.out.line("const int64_t period = ", c_.print(period),
              ", count = ", c_.print((end - first) * width_), ";");
  c_.out.line("const int64_t whole = count / kLanes * kLanes;");
  totals_.declare_stored("dense", {period}, 1);
  totals_.line("dense#.clear();");
  const VectorAccess whole(c_.names, Vector::any(column_, c_.lanes()));
  nodes_.print(body_.outside(), body_, whole);

  // The column's coordinate runs on past the end of its row, through all the others.
  const auto turns = [&] {
    c_.out.line("#pragma GCC unroll ", body_.cost() <= kShortBody ? 4 : 1);
    c_.out.block("for (int turn = 0; turn < kBandTurns; ++turn)", [&] {
      c_.out.line("const int64_t ", j, " = start + place + period * turn;");
      prefetch();
      add_vector(whole);
      c_.out.line("if (", j, " + period >= whole) break;");
    });
  };
  c_.out.block("for (int64_t start = 0; start < whole; start += kBandTurns * period)", [&] {
    c_.out.block("for (int64_t place = 0; place < min(period, whole - start); place += kLanes)",
                 [&] { in_band(turns); });
  });
  const Expr left = c_.new_symbol();
  c_.out.block(text("if (const int64_t ", c_.print(left), " = count - whole)"), [&] {
    c_.out.line("const int64_t ", j, " = whole, place = whole % period;");
    in_band([&] { add_vector({c_.names, Vector::any(column_, c_.lanes(), left)}); });
  });
  totals_.line("dense#.fold_side_by_side(", c_.print(width_), ");");
}

void DenseColumns::in_band(const std::function<void()>& turns) {
  totals_.line("auto band# = dense#.begin_band(kTreeLanes, place, kTreeLanes);");
  turns();
  totals_.line("dense#.end_band(0, place, band#);");
}

void DenseColumns::add_vector(const VectorAccess& access) {
  nodes_.print(body_.inside(), body_, access);
  totals_.each([&](size_t k, const Node& /*store*/, const Node& reduce) {
    const std::string elements = nodes_.name(body_.chosen(reduce.operands[0]));
    c_.out.line("band", k, ".add(0, ", access.inside_or(elements, Totals::identity(reduce)), ");");
  });
}

/// The next band, or a page ahead if bands are shorter.
void DenseColumns::prefetch() {
  constexpr int64_t kPageBytes = 4096;
  const Expr band = c_.target.tree.lanes * static_cast<int64_t>(c_.target.rates.band) * width_;
  for (const Node* node : body_.inside()) {
    const std::optional<Expr> offset = contiguous_offset(c_.program, sweep_, *node);
    if (!offset || node->op != Op::Load) continue;
    const Expr ahead = max(band, kPageBytes / itemsize(node->dtype));
    c_.out.line("prefetch_soon(", c_.pointer(node->buffer), ", ",
                c_.print(body_.restated(*offset) + ahead), ");");
  }
}

}  // namespace tegula::cpu
