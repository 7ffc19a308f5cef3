#include "cpu/column_reduction.h"

#include <algorithm>

#include "cpu/dense_columns.h"
#include "cpu/loop_printer.h"
#include "cpu/prelude/sizes.h"
#include "cpu/sweep_facts.h"
#include "cpu/totals.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace ir;
using passes::capacity_of;

namespace {

using simd::kBandTurns;
/// The rows of three levels of bands.
constexpr int64_t kShortColumn = kBandTurns * kBandTurns * kBandTurns;
/// Rows that are a multiple of this many bytes apart share few sets of a cache, in which only
/// `kFewRows` of them fit.
constexpr int64_t kCrowdingBytes = 1024, kFewRows = 16;
/// How far along itself a row is prefetched. On Zen 5, a sum of 12 rows took 1.4 times as long with
/// 4 KB, for which the first cache has no room. A row up to this long prefetches the next instead.
constexpr int64_t kBytesAhead = 512, kShortRowBytes = 4096;

/// Where several dims are reduced, the divisions that find a row.
Knowledge row_quotients(Context& c, const Node& sweep) {
  Knowledge knowledge;
  const auto is_other = [&](const Atom& atom) {
    return atom.kind == Atom::Kind::Axis && atom.id + 1 != std::ssize(sweep.shape);
  };
  const auto note = [&](const Atom& atom) {
    if (atom.kind == Atom::Kind::FloorDiv && contains(atom.operands[0], Atom::Kind::Axis) &&
        !contains(Expr(atom), is_other) && !knowledge.quotients.contains(Expr(atom)))
      knowledge.quotients.emplace(Expr(atom), c.new_symbol());
    return false;
  };
  for (const Node* node : sweep.body) {
    if (node->op == Op::Load) contains(c.offset_of(*node), note);
  }
  return knowledge;
}

Knowledge without_constant_divisors(Knowledge knowledge) {
  std::erase_if(knowledge.quotients,
                [](const auto& entry) { return entry.first.atom()->operands[1].is_constant(); });
  return knowledge;
}

/// How the rows are gone through.
enum class Walk : uint8_t { BandByBand, OneBand, AllAtOnce };

class ColumnReduction {
 public:
  ColumnReduction(Context& context, const Node& sweep)
      : c_(context),
        sweep_(sweep),
        axes_(axes_of(sweep.shape)),
        length_(sweep.shape.back()),
        width_(sweep.shape[sweep.vector_axis]),
        row_(axes_.back().is_constant() ? "row" : c_.print(axes_.back())),
        pieces_(row_quotients(context, sweep)),
        rows_(without_constant_divisors(pieces_)),
        body_(context.program, sweep, rows_),
        totals_(context, sweep, body_.totals()),
        nodes_(context, sweep),
        loops_(context, sweep, body_, nodes_) {}

  void run() {
    const int64_t usual = c_.sizes().of(length_);
    const int64_t most = usual <= kBandTurns ? kBandTurns : rows_crowd() ? kFewRows : kShortColumn;
    const Expr is_short = at_least(length_, 1) * at_least(most, length_);
    c_.out.line("int64_t column;");
    if (is_short == 1) return reduce_in_registers(most);
    if (is_short == 0 || usual > most) return reduce_in_bands();
    c_.out.block(text("if (", c_.print(is_short), ")"), [&] { reduce_in_registers(most); });
    c_.out.block("else", [&] { reduce_in_bands(); });
  }

 private:
  /// Whether rows of more than a few vectors would push each other out of the cache.
  bool rows_crowd() const {
    const auto crowds = [&](const Node* node) {
      const std::optional<Expr> offset = contiguous_offset(c_.program, sweep_, *node);
      if (!offset || axes_.back().is_constant()) return false;
      const int64_t step = c_.sizes().of(slope(*offset, axes_.back()).value_or(0));
      return step != 0 && step * itemsize(node->dtype) % kCrowdingBytes == 0;
    };
    return c_.sizes().of(width_) > 4 * c_.lanes() && std::ranges::any_of(body_.inside(), crowds);
  }

  /// How far on the load at `offset` will soon be, when all the rows advance together.
  Expr onward(const Expr& offset, int64_t element_bytes) const {
    const int dim = sweep_.vector_axis;
    const int64_t bytes = c_.sizes().of(width_) * element_bytes;
    if (dim > 0 && !axes_[dim - 1].is_constant() && bytes <= kShortRowBytes) {
      if (const Expr next = slope(offset, axes_[dim - 1]).value_or(0); next != 0) return next;
    }
    return kBytesAhead / element_bytes;
  }

  /// Rows that are a block of columns lie apart, where the hardware's prefetcher loses them. Nor
  /// does it follow many dense ones that advance together.
  void prefetch_rows(Walk walk) {
    // On Zen 4, this and bands took a sum of 4099x1000 from 935 us to 140.
    constexpr int64_t kRowsAhead = 2, kNarrowRowBytes = 128;
    for (const Node* node : body_.inside()) {
      const std::optional<Expr> offset = contiguous_offset(c_.program, sweep_, *node);
      if (!offset || node->op != Op::Load || axes_.back().is_constant()) continue;
      const std::optional<Expr> step = slope(pieces_.restated(*offset), axes_.back());
      if (!step || *step == 0 || (*step == width_ && walk != Walk::AllAtOnce)) continue;
      const int64_t bytes = c_.sizes().of(width_) * itemsize(node->dtype);
      Expr ahead = onward(*offset, itemsize(node->dtype));
      if (*step == width_ && bytes <= kShortRowBytes) {
        ahead = width_ * length_;
      } else if (walk == Walk::BandByBand) {
        // A few narrow rows take no time, so those prefetch the next band.
        ahead = *step * (bytes <= kNarrowRowBytes ? kBandTurns * c_.target.tree.lanes : kRowsAhead);
      }
      c_.out.line("prefetch_soon(", c_.pointer(node->buffer), ", ",
                  c_.print(rows_.restated(*offset + ahead)), ");");
    }
  }

  /// Calls `body` at each point of the kept dims before the vector axis.
  void each_row_of_columns(const std::function<void()>& body, int dim = 0) {
    if (dim == 0) c_.out.line("column = 0;");
    if (dim == sweep_.vector_axis) return c_.out.block("", body);
    c_.count_up(axes_[dim], sweep_.shape[dim], [&] { each_row_of_columns(body, dim + 1); });
  }

  /// Calls `step` for each vector of such a row, whose place among all columns is `column`.
  void each_vector(const std::function<void(const VectorAccess&)>& step) {
    loops_.each_vector([&](const VectorAccess& access) {
      step(access);
      c_.out.line("column += ", c_.lanes(), ";");
    });
  }

  void each_column(const std::function<void(const VectorAccess&)>& step) {
    each_row_of_columns([&] { each_vector(step); });
  }

  /// Divides once for each of up to `most` rows, which are `row` at each `turn`. The compiler would
  /// leave a division in the loop over the columns.
  void find_rows(int64_t most, const Expr& count, std::string_view row) {
    for (const auto& [quotient, symbol] : rows_.quotients) {
      c_.out.line("int64_t ", c_.print(symbol), "_at[", most, "];");
      c_.out.block(text("for (int turn = 0; turn < ", c_.print(count), "; ++turn)"), [&] {
        c_.out.line("const int64_t ", row_, " = ", row, ";");
        c_.out.line(c_.print(symbol), "_at[turn] = ", c_.print(quotient), ";");
      });
    }
  }

  /// The body for a vector of one row, which `find_rows` has at `place`.
  void print_row(std::string_view place, const VectorAccess& access, Walk walk) {
    for (const auto& [quotient, symbol] : rows_.quotients)
      c_.out.line("const int64_t ", c_.print(symbol), " = ", c_.print(symbol), "_at[", place, "];");
    if (access.is_whole() || proves_nonnegative(c_.lanes() - 1 - width_)) prefetch_rows(walk);
    nodes_.print(body_.outside(), body_, loops_.any_vector());
    nodes_.print(body_.inside(), body_, access);
  }

  /// Gives that vector to each of the bands of that name.
  void add_turn(std::string_view name, std::string_view place, const VectorAccess& access,
                Walk walk) {
    print_row(place, access, walk);
    totals_.each([&](size_t k, const Node& /*store*/, const Node& reduce) {
      c_.out.line(name, k, ".add(turn, ", nodes_.name(body_.chosen(reduce.operands[0])), ");");
    });
  }

  /// Up to `most` rows, as one band or as a band of bands of bands, so nothing waits in memory.
  /// Integers need no bands, since they come out the same in any order.
  void reduce_in_registers(int64_t most) {
    const bool is_nested = most > kBandTurns;
    const std::string length = c_.print(length_);
    find_rows(most, length_, "turn");
    c_.out.line("const int64_t gap = ", is_nested ? text("band_gap(", length, ")") : "1", ";");
    const auto add_band = [&](std::string_view top, const VectorAccess& access) {
      totals_.declare("FewLanes", "few");
      c_.out.line("#pragma GCC unroll ", vector_cost(sweep_) <= kShortBody ? 4 : 1);
      c_.out.block("for (int turn = 0; turn < kBandTurns; ++turn)", [&] {
        c_.out.line("const int64_t ", row_, " = ", top, " + gap * turn;");
        add_turn("few", row_, access, is_nested ? Walk::AllAtOnce : Walk::OneBand);
        c_.out.line("if (", row_, " + gap >= ", length, ") break;");
      });
    };
    const auto add_all_bands = [&](const VectorAccess& access) {
      totals_.declare("EvenLanes", "all");
      c_.out.block("for (int64_t first = 0; first < max(gap / kBandTurns, 1); ++first)", [&] {
        totals_.declare("EvenLanes", "some");
        c_.out.block("for (int64_t top = first; top < gap; top += max(gap / kBandTurns, 1))", [&] {
          add_band("top", access);
          totals_.line("some#.add(few#.total());");
        });
        totals_.line("all#.add(some#.total());");
      });
    };
    const auto add_in_order = [&](const VectorAccess& access) {
      totals_.declare("EvenLanes", "all");
      c_.out.line("#pragma GCC unroll ", vector_cost(sweep_) <= kShortBody ? 2 : 1);
      c_.out.block(text("for (int64_t turn = 0; turn < ", length, "; ++turn)"), [&] {
        c_.out.line("const int64_t ", row_, " = turn;");
        print_row("turn", access, Walk::AllAtOnce);
        totals_.each([&](size_t k, const Node& /*store*/, const Node& reduce) {
          c_.out.line("all", k, ".add(", nodes_.name(body_.chosen(reduce.operands[0])), ");");
        });
      });
    };
    const bool has_floats = std::ranges::any_of(
        body_.totals(), [](const Node* store) { return is_float(store->operands[0]->dtype); });
    each_column([&](const VectorAccess& access) {
      if (!is_nested) {
        add_band("0", access);
      } else if (has_floats) {
        add_all_bands(access);
      } else {
        add_in_order(access);
      }
      totals_.each([&](size_t k, const Node& root, const Node& /*reduce*/) {
        nodes_.store(root, body_, access, text(is_nested ? "all" : "few", k, ".total()"));
      });
    });
  }

  /// Reduces the rows from `first` to `end`, in the prelude's bands.
  void add_spaced_rows(const std::string& first, const std::string& end) {
    const std::string place = text("top - ", first, ", column");
    const bool is_short = vector_cost(sweep_) <= kShortBody / 2;
    const auto add_bands = [&](bool are_full) {
      each_column([&](const VectorAccess& access) {
        totals_.line("auto band# = lanes#.begin_band(", place, ", gap);");
        c_.out.line("#pragma GCC unroll ", is_short ? 4 : 1);
        c_.out.block("for (int turn = 0; turn < kBandTurns; ++turn)", [&] {
          c_.out.line("const int64_t ", row_, " = top + gap * turn;");
          add_turn("band", "turn", access, Walk::BandByBand);
          if (!are_full) c_.out.line("if (", row_, " + gap >= stop) break;");
        });
        totals_.line("lanes#.end_band(", place, ", band#);");
      });
    };
    c_.out.line("const int64_t gap = band_gap(", end, " - ", first, ");");
    const std::string head = text("for (int64_t start = ", first, "; start < ", end);
    c_.out.block(head + "; start += kBandTurns * gap)", [&] {
      c_.out.line("const int64_t stop = min(start + kBandTurns * gap, ", end, ");");
      c_.out.block("for (int64_t top = start; top < min(start + gap, stop); ++top)", [&] {
        find_rows(kBandTurns, kBandTurns, "top + gap * turn");
        // A copy for the usual band has no choices left in its loop: a sum takes half the time.
        if (is_short) {
          c_.out.block("if (gap == kTreeLanes && top + (kBandTurns - 1) * gap < stop)",
                       [&] { add_bands(true); });
        }
        c_.out.block(is_short ? "else" : "", [&] { add_bands(false); });
      });
    });
    totals_.line("lanes#.fold(min(gap, ", end, " - ", first, "));");
  }

  /// The same, as one run where they are dense.
  void add_rows(const std::string& first_text, const std::string& end_text) {
    const Expr first = c_.new_symbol();
    const Expr end = c_.new_symbol();
    DenseColumns dense(c_, sweep_, pieces_, totals_, nodes_);
    const Expr is_dense = c_.sizes().of(length_) > kShortColumn ? dense.condition(first, end) : 0;
    if (is_dense == 0) return add_spaced_rows(first_text, end_text);
    c_.out.line("const int64_t ", c_.print(first), " = ", first_text, ", ", c_.print(end), " = ",
                end_text, ";");
    c_.out.block(is_dense == 1 ? "" : text("if (", c_.print(is_dense), ")"), [&] {
      each_row_of_columns([&] {
        dense.add_rows(first, end);
        each_vector([&](const VectorAccess& /*access*/) {
          totals_.line("lanes#.add(0, column, dense#.total(", c_.print(axes_[sweep_.vector_axis]),
                       "));");
        });
      });
      totals_.line("lanes#.fold(1);");
    });
    if (is_dense != 1) c_.out.block("else", [&] { add_spaced_rows(first_text, end_text); });
  }

  /// The kept dims are the inner loops, so that a few columns share the work of setting up.
  void reduce_in_bands() {
    const Shape columns(sweep_.shape.begin(), sweep_.shape.end() - 1);
    // The prelude's band_gap is no more than half the length.
    const Expr longest = capacity_of(length_);
    totals_.declare_stored("lanes", columns, floor_div(longest, 2));
    if (totals_.is_chunked()) {
      totals_.declare_stored("chunks", columns, ceil_div(longest, c_.target.tree.chunk));
      totals_.each_chunk([&] {
        add_rows("chunk", "chunk_end");
        totals_.line("chunks#.take(", totals_.chunk_number(), ", ", totals_.chunk_count(),
                     ", lanes#);");
      });
      totals_.line("chunks#.fold(", totals_.chunk_count(), ");");
    } else {
      c_.out.block("", [&] { add_rows("0", c_.print(length_)); });
    }
    each_column([&](const VectorAccess& access) {
      totals_.each([&](size_t k, const Node& root, const Node& /*reduce*/) {
        nodes_.store(root, body_, access,
                     text(totals_.is_chunked() ? "chunks" : "lanes", k, ".total(column)"));
      });
    });
  }

  Context& c_;
  const Node& sweep_;
  std::vector<Expr> axes_;
  Expr length_, width_;
  /// The name of the coordinate along the reduced dim.
  std::string row_;
  /// All the quotients that find a row, and those that are worth a table.
  Knowledge pieces_, rows_;
  SweepBody body_;
  Totals totals_;
  NodePrinter nodes_;
  LoopPrinter loops_;
};

}  // namespace

void reduce_columns(Context& context, const Node& sweep) { ColumnReduction(context, sweep).run(); }

}  // namespace tegula::cpu
