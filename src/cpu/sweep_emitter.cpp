#include "cpu/sweep_emitter.h"

#include <algorithm>

#include "cpu/column_reduction.h"
#include "cpu/loop_printer.h"
#include "cpu/picked_boxes.h"
#include "cpu/sweep_facts.h"
#include "cpu/totals.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;

namespace {

class SweepEmitter {
 public:
  SweepEmitter(Context& context, const Node& sweep)
      : c_(context),
        sweep_(sweep),
        axes_(axes_of(sweep.shape)),
        body_(context.program, sweep),
        totals_(context, sweep, body_.totals()),
        boxes_(picked_boxes(context.program, sweep, body_, context.target.machine)),
        nodes_(context, sweep),
        loops_(context, sweep, body_, nodes_) {}

  void run() {
    before_row_ = body_.outside();
    if (!totals_.empty() || sweep_.vector_axis == 0)
      return c_.out.block("", [&] { outer_loops(0); });
    // The compiler cannot take loads out of the outer loops, since a store might change them.
    const Block fixed = body_.same_everywhere();
    std::erase_if(before_row_,
                  [&](const Node* node) { return std::ranges::count(fixed, node) > 0; });
    const bool loads = std::ranges::count(fixed, Op::Load, &Node::op) > 0;
    Expr has_points = 1;
    for (const Expr& extent : loads ? sweep_.shape : Shape())
      has_points = has_points * at_least(extent, 1);
    c_.out.block(has_points == 1 ? "" : text("if (", c_.print(has_points), ")"), [&] {
      nodes_.print(fixed, body_, loops_.any_vector());
      outer_loops(0);
    });
  }

 private:
  void prefetch_box(const PickedBox& box, size_t leg, const Expr& start) {
    if (leg == box.legs.size()) {
      return c_.out.line("prefetch_run(", c_.pointer(box.buffer), ", ", c_.print(start), ", ",
                         c_.print(box.run), ");");
    }
    const Expr counter = c_.new_symbol();
    c_.count_up(counter, box.legs[leg].count,
                [&] { prefetch_box(box, leg + 1, start + counter * box.legs[leg].step); });
  }

  void prefetch_boxes(int depth) {
    for (const PickedBox& box : boxes_) {
      if (box.depth != depth) continue;
      c_.out.block(text("if (", c_.print(box.condition), " != 0)"),
                   [&] { prefetch_box(box, 0, box.start); });
    }
  }

  void outer_loops(int dim) {
    prefetch_boxes(dim);
    if (!totals_.empty() && reduces_columns(sweep_)) return reduce_columns(c_, sweep_);
    if (dim + 1 == sweep_.vector_axis && print_transposed_copy()) return;
    if (dim + 1 == sweep_.vector_axis && folds_rows_together()) return reduce_batches_of_rows();
    if (dim < sweep_.vector_axis)
      return c_.count_up(axes_[dim], sweep_.shape[dim], [&] { outer_loops(dim + 1); });
    if (totals_.empty()) return pass_over({sweep_.shape.back()}, [](const auto&...) {});
    reduce_row();
  }

  /// Prints the last two dims as one call, if the sweep only transposes them.
  bool print_transposed_copy() {
    const std::optional<TransposedCopy> copy = transposed_copy(c_.program, sweep_);
    if (!copy) return false;
    std::vector<std::string> arguments;
    for (const TransposedCopy::Side& side : {copy->out, copy->in}) {
      arguments.push_back(text(c_.pointer(side.buffer), " + (", c_.print(side.start), ")"));
      arguments.push_back(c_.print(side.step));
    }
    c_.out.line("copy_transposed(", join(arguments), ", ", c_.print(copy->rows), ", ",
                c_.print(copy->columns), ");");
    return true;
  }

  /// The body of the sweep for each vector of `span`, followed by `then`.
  void pass_over(const Span& span, const LoopPrinter::Step& then) {
    const VectorLoop loop =
        plan_vector_loop(c_.program, sweep_, c_.lanes(), span.is_chunk ? c_.target.tree.chunk : 0,
                         [&] { return c_.new_symbol(); });
    const auto each_vector = [&] { loops_.vector_loop(span, loop, then); };
    const auto all_vectors = [&] {
      nodes_.print(before_row_, body_, loops_.any_vector());
      const bool is_plain = totals_.empty() && c_.hints.prefetches[&sweep_].empty();
      const auto copy = is_plain ? nodes_.copy_of_row(body_, loops_.any_vector()) : std::nullopt;
      if (!copy) return each_vector();
      c_.out.line(*copy);
      c_.out.block("else", each_vector);
    };
    if (span.is_chunk || proves_nonnegative(span.extent - 1)) return all_vectors();
    // What is loaded before the loop may not exist if the loop is empty.
    c_.out.block(text("if (", c_.print(span.extent), " > 0)"), all_vectors);
  }

  /// Leaves a row, or a chunk of one, in the lanes of the tree.
  void add_to_lanes() {
    totals_.declare("RowLanes", "lanes");
    const Span span{sweep_.shape.back(), totals_.is_chunked()};
    pass_over(span, [&](const SweepBody& body, const VectorAccess& access) {
      totals_.each([&](size_t k, const Node& /*store*/, const Node& reduce) {
        const std::string elements = nodes_.name(body.chosen(reduce.operands[0]));
        c_.out.line("lanes", k, ".add(", access.inside_or(elements, Totals::identity(reduce)),
                    ");");
      });
    });
  }

  void reduce_row() {
    if (totals_.is_chunked()) {
      totals_.declare_stored("chunks", {1}, c_.target.tree.lanes);
      totals_.each_chunk([&] {
        add_to_lanes();
        totals_.line("chunks#.add(", totals_.chunk_number(),
                     ", 0, lanes#.total(chunk_end - chunk));");
      });
      totals_.line("chunks#.fold(", totals_.chunk_count(), ");");
    } else {
      add_to_lanes();
    }
    totals_.each([&](size_t k, const Node& root, const Node& /*reduce*/) {
      nodes_.store(root, body_, VectorAccess(c_.names, Vector::any(0, c_.lanes(), 1)),
                   totals_.is_chunked()
                       ? text("chunks", k, ".total(0)")
                       : text("lanes", k, ".total(", c_.print(sweep_.shape.back()), ")"));
    });
  }

  /// Whether there are rows enough for a vector of totals, which are stored side by side.
  bool folds_rows_together() const {
    const int dim = sweep_.vector_axis - 1;
    const auto suits = [&](const Node* store) {
      return itemsize(store->dtype) == itemsize(float32) && store->indices().empty() &&
             store->map.conditions.empty() && slope(c_.offset_of(*store), axes_[dim]) == 1;
    };
    return !totals_.empty() && !axes_[dim].is_constant() &&
           c_.sizes().extent(sweep_.shape[dim]) >= c_.target.rates.fewest_folded &&
           !totals_.is_chunked() && std::ranges::all_of(body_.totals(), suits);
  }

  void reduce_batches_of_rows() {
    const Expr& row = axes_[sweep_.vector_axis - 1];
    const std::string rows = c_.print(sweep_.shape[sweep_.vector_axis - 1]);
    const std::string name = c_.print(row);
    totals_.declare("RowBatch", "batch");
    c_.out.block(text("for (int64_t first = 0; first < ", rows, "; first += kLanes)"), [&] {
      c_.out.line("const int64_t count = min(kLanes, ", rows, " - first);");
      c_.out.block(
          text("for (int64_t ", name, " = first; ", name, " < first + count; ++", name, ")"), [&] {
            prefetch_boxes(sweep_.vector_axis);
            add_to_lanes();
            totals_.line("batch#[", name, " - first] = lanes#.halves(",
                         c_.print(sweep_.shape.back()), ");");
          });
      totals_.each([&](size_t k, const Node& root, const Node& /*reduce*/) {
        c_.out.line("batch", k, ".store_totals(", c_.pointer(root.buffer), " + (",
                    c_.print(c_.offset_of(root) - row), ") + first, count);");
      });
    });
  }

  Context& c_;
  const Node& sweep_;
  std::vector<Expr> axes_;
  /// With nothing known of any vector.
  SweepBody body_;
  Totals totals_;
  std::vector<PickedBox> boxes_;
  /// What is printed before each loop over vectors.
  Block before_row_;
  NodePrinter nodes_;
  LoopPrinter loops_;
};

}  // namespace

void emit_sweep(Context& context, const Node& sweep) { SweepEmitter(context, sweep).run(); }

}  // namespace tegula::cpu
