#include "cpu/sweep_emitter.h"

#include <algorithm>

#include "codegen/spelling.h"
#include "cpu/loop_printer.h"
#include "cpu/picked_boxes.h"
#include "cpu/sweep_facts.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;
using passes::capacity_of;

namespace {

class SweepEmitter {
 public:
  SweepEmitter(Context& context, const Node& sweep)
      : c_(context),
        sweep_(sweep),
        axes_(axes_of(sweep.shape)),
        body_(context.program, sweep),
        totals_(body_.totals()),
        boxes_(picked_boxes(context.program, sweep, body_)),
        nodes_(context, sweep),
        loops_(context, sweep, body_, nodes_) {}

  void run() {
    const Expr& length = sweep_.shape.back();
    is_chunked_ = !totals_.empty() && totals_[0]->operands[0]->order == Order::Tree &&
                  !proves_nonnegative(c_.tree.chunk - length);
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

  void outer_loops(int dim) {
    for (const PickedBox& box : boxes_) {
      if (box.depth != dim) continue;
      c_.out.block(text("if (", c_.print(box.condition), " != 0)"),
                   [&] { prefetch_box(box, 0, box.start); });
    }
    if (!totals_.empty() && reduces_columns(sweep_)) return reduce_columns();
    if (dim + 1 == sweep_.vector_axis && print_transposed_copy()) return;
    if (dim < sweep_.vector_axis)
      return c_.count_up(axes_[dim], sweep_.shape[dim], [&] { outer_loops(dim + 1); });
    if (totals_.empty()) return pass_over({sweep_.shape.back()}, [](const auto&...) {});
    reduce_rows();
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
    c_.out.line("copy_transposed(", join(arguments), ", ", c_.print(sweep_.shape.rbegin()[1]), ", ",
                c_.print(sweep_.shape.back()), ");");
    return true;
  }

  /// The body of the sweep for each vector of `span`, followed by `then`.
  void pass_over(const Span& span, const LoopPrinter::Step& then) {
    const VectorLoop loop =
        plan_vector_loop(c_.program, sweep_, c_.lanes, span.is_chunk ? c_.tree.chunk : 0,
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

  /// Calls `visit(number, store, reduce)` for each reduction of the sweep.
  void for_each_total(const std::function<void(size_t, const Node&, const Node&)>& visit) {
    for (size_t k = 0; k < totals_.size(); ++k) visit(k, *totals_[k], *totals_[k]->operands[0]);
  }

  static std::string identity(const Node& reduce) {
    return spell_constant(identity_of(reduce.primitive, reduce.dtype), reduce.dtype);
  }

  static std::string tree_type(std::string_view kind, const Node& reduce) {
    return text(kind, "<by_", info(reduce.primitive).name, ", ", register_type(reduce.dtype), ">");
  }

  /// For `columns`, of which each row is rounded up to whole vectors. At most `used` lanes of the
  /// tree take anything.
  void declare_stored_lanes(std::string_view prefix, const Shape& columns, const Expr& used) {
    const Expr slots = min(max(used, 1), c_.tree.lanes);
    const auto padded = [&](Shape shape) {
      shape.back() = ceil_div(shape.back(), c_.lanes) * c_.lanes;
      return element_count(shape);
    };
    for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
      const std::string memory =
          c_.take_scratch(padded(capacity_of(columns)) * slots * itemsize(reduce.dtype));
      c_.out.line(tree_type("StoredLanes", reduce), " ", prefix, k, "(", identity(reduce), ", ",
                  memory, ", ", c_.print(padded(columns)), ");");
    });
  }

  /// Runs `body` for each chunk of the reduced dim, with `chunk` and `chunk_end` defined.
  void chunk_loop(const std::function<void()>& body) {
    const std::string length = c_.print(sweep_.shape.back());
    c_.out.block(
        text("for (int64_t chunk = 0; chunk < ", length, "; chunk += ", c_.tree.chunk, ")"), [&] {
          c_.out.line("const int64_t chunk_end = min(chunk + ", c_.tree.chunk, ", ", length, ");");
          body();
        });
  }

  void fold(std::string_view prefix, const std::string& length) {
    for (size_t k = 0; k < totals_.size(); ++k) c_.out.line(prefix, k, ".fold(", length, ");");
  }

  std::string chunk_number() const { return text("chunk / ", c_.tree.chunk); }
  std::string chunk_count() { return c_.print(ceil_div(sweep_.shape.back(), c_.tree.chunk)); }

  void reduce_rows() {
    const Expr& length = sweep_.shape.back();
    const auto reduce_span = [&] {
      for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
        c_.out.line(tree_type("RowLanes", reduce), " lanes", k, "(", identity(reduce), ");");
      });
      pass_over({length, is_chunked_}, [&](const SweepBody& body, const VectorAccess& access) {
        for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
          c_.out.line(
              "lanes", k, ".add(",
              access.inside_or(nodes_.name(body.chosen(reduce.operands[0])), identity(reduce)),
              ");");
        });
      });
    };
    if (is_chunked_) {
      declare_stored_lanes("chunks", {1}, c_.tree.lanes);
      chunk_loop([&] {
        reduce_span();
        for (size_t k = 0; k < totals_.size(); ++k) {
          c_.out.line("chunks", k, ".add(", chunk_number(), ", 0, lanes", k,
                      ".total(chunk_end - chunk));");
        }
      });
      fold("chunks", chunk_count());
    } else {
      reduce_span();
    }
    for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
      nodes_.store(root, body_, VectorAccess(c_.names, Vector::any(0, c_.lanes, 1)),
                   is_chunked_ ? text("chunks", k, ".total(0)")
                               : text("lanes", k, ".total(", c_.print(length), ")"));
    });
  }

  /// Rows that are a block of columns lie apart, where the hardware's prefetcher loses them.
  void prefetch_rows(const Expr& row) {
    // On Zen 4, this and bands took a sum of 4099x1000 from 935 us to 140.
    constexpr int64_t kRowsAhead = 2;
    constexpr int64_t kFewRows = 16;
    for (const Node* node : body_.inside()) {
      const std::optional<Expr> offset = contiguous_offset(c_.program, sweep_, *node);
      if (!offset || node->op != Op::Load || row.is_constant()) continue;
      const std::optional<Expr> step = slope(*offset, row);
      if (!step || *step == 0 || *step == sweep_.shape[sweep_.vector_axis]) continue;
      // Past a few rows comes the next block of columns.
      const Expr ahead = choose(at_least(kFewRows, sweep_.shape.back()),
                                capacity_of(sweep_.shape[sweep_.vector_axis]), *step * kRowsAhead);
      c_.out.line("prefetch_soon(", c_.pointer(node->buffer), ", ", c_.print(*offset + ahead),
                  ");");
    }
  }

  /// Calls `step` for each vector of the kept dims, whose place among those is `column`.
  void each_column(const std::function<void(const VectorAccess&)>& step, int dim = 0) {
    const Expr& extent = sweep_.shape[dim];
    if (dim == 0) c_.out.line("column = 0;");
    if (dim < sweep_.vector_axis)
      return c_.count_up(axes_[dim], extent, [&] { each_column(step, dim + 1); });
    c_.out.block("", [&] {
      loops_.each_vector([&](const VectorAccess& access) {
        step(access);
        c_.out.line("column += ", c_.lanes, ";");
      });
    });
  }

  /// Gives a vector of one row to each of the bands with that prefix.
  void add_turn(std::string_view prefix, const VectorAccess& access) {
    if (access.is_whole()) prefetch_rows(axes_.back());
    nodes_.print(before_row_, body_, loops_.any_vector());
    nodes_.print(body_.inside(), body_, access);
    for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
      c_.out.line(prefix, k, ".add(turn, ", nodes_.name(body_.chosen(reduce.operands[0])), ");");
    });
  }

  /// Reduces the rows from `first` to `end`, in the prelude's bands.
  void add_rows(const std::string& first, const std::string& end) {
    const std::string row = axes_.back().is_constant() ? "row" : c_.print(axes_.back());
    const std::string place = text("top - ", first, ", column");
    const bool is_short = vector_cost(sweep_) <= kShortBody / 2;
    const auto add_bands = [&](bool are_full) {
      each_column([&](const VectorAccess& access) {
        for (size_t k = 0; k < totals_.size(); ++k)
          c_.out.line("auto band", k, " = lanes", k, ".begin_band(", place, ", gap);");
        c_.out.line("#pragma GCC unroll ", is_short ? 4 : 1);
        c_.out.block("for (int turn = 0; turn < kBandTurns; ++turn)", [&] {
          c_.out.line("const int64_t ", row, " = top + gap * turn;");
          add_turn("band", access);
          if (!are_full) c_.out.line("if (", row, " + gap >= stop) break;");
        });
        for (size_t k = 0; k < totals_.size(); ++k)
          c_.out.line("lanes", k, ".end_band(", place, ", band", k, ");");
      });
    };
    c_.out.line("const int64_t gap = band_gap(", end, " - ", first, ");");
    const std::string head = text("for (int64_t start = ", first, "; start < ", end);
    c_.out.block(head + "; start += kBandTurns * gap)", [&] {
      c_.out.line("const int64_t stop = min(start + kBandTurns * gap, ", end, ");");
      c_.out.block("for (int64_t top = start; top < min(start + gap, stop); ++top)", [&] {
        // A copy for the usual band has no choices left in its loop: a sum takes half the time.
        if (is_short) {
          c_.out.block("if (gap == kTreeLanes && top + (kBandTurns - 1) * gap < stop)",
                       [&] { add_bands(true); });
        }
        c_.out.block(is_short ? "else" : "", [&] { add_bands(false); });
      });
    });
    fold("lanes", text("min(gap, ", end, " - ", first, ")"));
  }

  /// One band is the whole reduction, so nothing waits in memory.
  void reduce_few_rows() {
    const std::string row = axes_.back().is_constant() ? "row" : c_.print(axes_.back());
    each_column([&](const VectorAccess& access) {
      for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
        c_.out.line(tree_type("FewLanes", reduce), " few", k, "(", identity(reduce), ");");
      });
      c_.out.line("#pragma GCC unroll ", vector_cost(sweep_) <= kShortBody ? 4 : 1);
      c_.out.block("for (int turn = 0; turn < kBandTurns; ++turn)", [&] {
        c_.out.line("const int64_t ", row, " = turn;");
        add_turn("few", access);
        c_.out.line("if (turn + 1 >= ", c_.print(sweep_.shape.back()), ") break;");
      });
      for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
        nodes_.store(root, body_, access, text("few", k, ".total()"));
      });
    });
  }

  void reduce_columns() {
    constexpr int64_t kBandTurns = 4;  // The prelude's.
    const Expr& length = sweep_.shape.back();
    const Expr is_few = at_least(length, 1) * at_least(kBandTurns, length);
    c_.out.line("int64_t column;");
    if (is_few == 1) return reduce_few_rows();
    if (is_few == 0 || Sizes(c_.program.hints).extent(length) > kBandTurns)
      return reduce_in_bands();
    c_.out.block(text("if (", c_.print(is_few), ")"), [&] { reduce_few_rows(); });
    c_.out.block("else", [&] { reduce_in_bands(); });
  }

  /// The kept dims are the inner loops, so that a few columns share the work of setting up.
  void reduce_in_bands() {
    const std::string length = c_.print(sweep_.shape.back());
    const Shape columns(sweep_.shape.begin(), sweep_.shape.end() - 1);
    // The prelude's band_gap is no more than half the length.
    const Expr longest = capacity_of(sweep_.shape.back());
    declare_stored_lanes("lanes", columns, floor_div(longest, 2));
    if (is_chunked_) {
      declare_stored_lanes("chunks", columns, ceil_div(longest, c_.tree.chunk));
      chunk_loop([&] {
        add_rows("chunk", "chunk_end");
        for (size_t k = 0; k < totals_.size(); ++k)
          c_.out.line("chunks", k, ".take(", chunk_number(), ", ", chunk_count(), ", lanes", k,
                      ");");
      });
      fold("chunks", chunk_count());
    } else {
      c_.out.block("", [&] { add_rows("0", length); });
    }
    each_column([&](const VectorAccess& access) {
      for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
        nodes_.store(root, body_, access,
                     text(is_chunked_ ? "chunks" : "lanes", k, ".total(column)"));
      });
    });
  }

  Context& c_;
  const Node& sweep_;
  std::vector<Expr> axes_;
  /// With nothing known of any vector.
  SweepBody body_;
  Block totals_;
  std::vector<PickedBox> boxes_;
  /// What is printed before each loop over vectors.
  Block before_row_;
  NodePrinter nodes_;
  LoopPrinter loops_;
  bool is_chunked_ = false;
};

}  // namespace

void emit_sweep(Context& context, const Node& sweep) { SweepEmitter(context, sweep).run(); }

}  // namespace tegula::cpu
