// Prints an ordinary Sweep for the threads of a block. See cuda/thread_map.h for who does what.
#include <bit>
#include <utility>

#include "codegen/spelling.h"
#include "cuda/pack_printer.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;

namespace {

class SweepEmitter {
 public:
  SweepEmitter(KernelContext& context, const Node& sweep)
      : c_(context),
        sweep_(sweep),
        map_(sweep, context.schedule.threads()),
        axes_(axes_of(sweep.shape)),
        pack_(context, sweep,
              {map_.pack, sweep.vector_axis,
               [this](const Node& access) { return register_of(access); }}),
        totals_(pack_.totals()),
        uses_registers_(any_node(sweep.body, [&](const Node& node) {
          return context.schedule.is_in_registers(node.buffer);
        })) {}

  void run() {
    steps("outer", map_.outer_steps, [&] {
      place_thread();
      totals_.empty() ? along_row("0", c_.print(length())) : reduce();
    });
  }

 private:
  const Expr& length() const { return sweep_.shape.back(); }

  /// Two packs at a time keep more than one load in flight. Beside a matmul it takes four, since
  /// its few warps hide less of the wait; and so does a short stream, whose packs are cheap.
  const char* partly_unrolled() const {
    const bool is_stream = map_.order.run > 1 && map_.order.run <= kPackSize && totals_.size() == 1;
    const bool takes_four =
        (is_stream || !c_.schedule.fragments.sweeps.empty()) && pack_.has_wide_loads();
    return takes_four ? "TEGULA_UNROLL_BY(4)" : "TEGULA_UNROLL_TWICE";
  }

  /// Registers cannot be indexed at run time, so loops over them are unrolled whole.
  void steps(const std::string& name, const Expr& count, const std::function<void()>& body) {
    const bool is_innermost = name == "step" || map_.inner_steps == 1;
    c_.loop(
        uses_registers_ ? "TEGULA_UNROLL" : (is_innermost ? partly_unrolled() : "TEGULA_ROLLED"),
        text("int64_t ", name, " = 0; ", name, " < ", c_.print(count), "; ++", name), body);
  }

  /// Defines the thread's outer coordinates, whether they are `inside` the domain, and its place
  /// `along` the last dim. Threads outside stay for the barriers.
  void place_thread() {
    const int across = map_.threads_across();
    const std::string fast = text("thread % ", map_.across_columns ? across : map_.threads_along);
    const std::string slow = text("thread / ", map_.across_columns ? across : map_.threads_along);
    c_.out.line("const int along = ", map_.across_columns ? slow : fast, ";");
    c_.out.line("const int64_t point = outer * ", across, " + ", map_.across_columns ? fast : slow,
                ";");
    c_.unflatten("point", std::span(axes_).first(map_.outer.size()), map_.outer);
    std::vector<std::string> limits;
    const Expr count = element_count(map_.outer);
    if (mod(count, across) != 0) limits.push_back(text("point < ", c_.print(count)));
    for (size_t dim = 0; dim < map_.outer.size(); ++dim) {
      const int step = std::cmp_equal(dim, sweep_.vector_axis) ? map_.pack : 1;
      if (std::cmp_equal(dim, sweep_.vector_axis))
        c_.out.line("const int64_t first = ", c_.print(axes_[dim] * step), ";");
      if (sweep_.shape[dim] != map_.outer[dim] * step)
        limits.push_back(text(c_.print(axes_[dim] * step), " < ", c_.print(sweep_.shape[dim])));
    }
    c_.out.line("const bool inside = ", limits.empty() ? "true" : join(limits, " && "), ";");
  }

  std::string register_of(const Node& access) {
    return text(c_.pointer(access.buffer), "[(outer * ", c_.print(map_.inner_steps), " + step) * ",
                map_.pack, " + k]");
  }

  /// For a pack whose elements before `end` exist.
  std::string is_absent(const std::string& end) const {
    if (mod(sweep_.shape[sweep_.vector_axis], map_.pack) == 0) return "";
    return text(pack_.has_wide_accesses() ? "!kPacked && " : "", "first + k >= ", end);
  }

  void print_pack(const std::string& end) {
    pack_.print(is_absent(end), [&] {
      pack_.for_each_total([&](size_t k, const Node& reduce) {
        c_.out.line("lanes", k, ".add(", map_.order.run > 1 ? "0" : "k", ", ",
                    pack_.name(reduce.operands[0]), ");");
      });
    });
  }

  /// The thread's packs of [start, end), with neighbouring threads taking neighbouring packs.
  void along_row(const std::string& start, const std::string& end) {
    const int width = map_.threads_along * map_.pack;
    const std::string own = text(start == "0" ? "" : start + " + ", "along * ", map_.pack);
    if (!uses_registers_ && !map_.inner_steps.is_constant()) {
      // With no test between its turns, their loads are issued together.
      return c_.out.block("if (inside)", [&] {
        c_.loop(partly_unrolled(),
                text("int64_t first = ", own, "; first < ", end, "; first += ", width),
                [&] { print_pack(end); });
      });
    }
    steps("step", is_chunked() ? Expr(kTree.chunk / width) : map_.inner_steps, [&] {
      c_.out.line("const int64_t first = ", own, " + step * ", width, ";");
      const bool is_full = mod(length(), is_chunked() ? kTree.chunk : width) == 0 &&
                           (is_chunked() || length() == map_.inner_steps * width);
      c_.out.block(is_full ? "if (inside)" : text("if (inside && first < ", end, ")"),
                   [&] { print_pack(end); });
    });
  }

  /// How many results of each reduction a thread has.
  int columns() const { return map_.across_columns ? map_.pack : 1; }

  /// How many threads along those end with some of the results.
  int takers() const { return std::min(columns(), map_.threads_along); }

  /// One of the prelude's Lanes or Branches for each reduction.
  void declare(std::string_view type, std::string_view prefix, int size, int columns) {
    pack_.for_each_total([&](size_t k, const Node& reduce) {
      c_.out.line(type, "<", combiner(reduce), ", ", register_type(reduce.dtype), ", ", size, ", ",
                  columns, "> ", prefix, k, "(", identity(reduce), ");");
    });
  }

  void for_totals(const std::function<std::string(const std::string&)>& statement) {
    for (size_t k = 0; k < totals_.size(); ++k) c_.out.line(statement(text(k)));
  }

  bool is_chunked() const {
    return !totals_.empty() && totals_[0]->operands[0]->order.is_tree() &&
           !proves_nonnegative(kTree.chunk - length());
  }

  /// Adds one turn of a group of lanes, whose first run is number `start_run` of the column.
  void add_runs(const std::string& end) {
    const int64_t run = map_.order.run;
    const bool is_whole = mod(length(), map_.lanes_at_once * run) == 0;
    // A test would keep the loads from being issued together, so a row is read again instead.
    const bool repeats = !is_whole && !pack_.has_effects();
    c_.loop("TEGULA_UNROLL", text("int i = 0; i < ", map_.lanes_at_once * run, "; ++i"), [&] {
      c_.out.line("const int64_t row = start_run * ", run, " + i;");
      if (!is_whole && !repeats) c_.out.line("if (row >= ", end, ") continue;");
      if (!axes_.back().is_constant()) {
        c_.out.line("const int64_t ", c_.print(axes_.back()), " = ",
                    repeats ? text("min(row, ", end, " - 1)") : "row", ";");
      }
      pack_.print(is_absent(c_.print(sweep_.shape[sweep_.vector_axis])), [&] {
        pack_.for_each_total([&](size_t k, const Node& reduce) {
          c_.out.line(repeats ? text("if (row < ", end, ") ") : "", "lanes", k, ".add(i / ", run,
                      ", ", pack_.name(reduce.operands[0]), ", k);");
        });
      });
    });
  }

  /// Each thread takes neighbouring lanes, a group of them at a time, into `own0` and so on.
  void down_columns(const std::string& start, const std::string& end) {
    const auto [lanes, run] = map_.order;
    const int at_once = map_.lanes_at_once;
    c_.out.line("const int groups = groups_for(", end, " - ", start, ", ",
                map_.threads_along * at_once * run, ", ", map_.most_groups, ");");
    declare("Branches", "own", std::bit_width(static_cast<unsigned>(map_.most_groups)), columns());
    c_.loop("TEGULA_ROLLED", "int group = 0; group < groups; ++group", [&] {
      declare("Lanes", "lanes", at_once, columns());
      c_.out.block("if (inside)", [&] {
        c_.loop(at_once * run > 2 ? "TEGULA_ROLLED" : "TEGULA_UNROLL_BY(4)",
                text("int64_t start_run = ", start, " + (along * groups + group) * ", at_once,
                     "; start_run * ", run, " < ", end, "; start_run += ", lanes),
                [&] { add_runs(end); });
      });
      for_totals(
          [](const std::string& k) { return text("own", k, ".add(lanes", k, ".total());"); });
    });
  }

  /// Defines `total0`, ... as the reductions of [start, end), in the first threads along.
  void reduce_span(const std::string& start, const std::string& end) {
    const int threads = map_.threads_along;
    if (map_.across_columns) {
      down_columns(start, end);
    } else {
      declare("Lanes", "lanes", map_.order.run > 1 ? 1 : map_.pack, 1);
      along_row(start, end);
    }
    c_.exchanges = true;
    pack_.for_each_total([&](size_t k, const Node& reduce) {
      const std::string call =
          map_.across_columns
              ? text("join_strided<", combiner(reduce), ", ", threads, ", ", map_.threads_across(),
                     ", ", takers(), ">(own")
              : text("join_neighbours<", combiner(reduce), ", ", threads, ">(lanes");
      c_.out.line("const auto total", k, " = ", call, k, ".total(), exchange, thread);");
    });
  }

  /// The chunks are taken lane by lane, so that their results arrive as whole branches.
  void reduce_chunks() {
    const Expr chunks = ceil_div(length(), kTree.chunk);
    const std::string count = c_.print(chunks);
    declare("Branches", "chunks",
            std::bit_width(static_cast<unsigned>(power_of_two_for(chunks, kTree.lanes))),
            columns() / takers());
    c_.loop("TEGULA_ROLLED",
            text("int64_t lane = 0; lane < min(", count, ", ", kTree.lanes, "); ++lane"), [&] {
              declare("Lanes", "lane_of_chunks", 1, columns() / takers());
              c_.loop("TEGULA_ROLLED",
                      text("int64_t chunk = lane; chunk < ", count, "; chunk += ", kTree.lanes),
                      [&] {
                        c_.out.line("const int64_t start = chunk * ", kTree.chunk, ";");
                        c_.out.line("const int64_t end = min(start + ", kTree.chunk, ", ",
                                    c_.print(length()), ");");
                        reduce_span("start", "end");
                        for_totals([](const std::string& k) {
                          return text("lane_of_chunks", k, ".add(0, total", k, ");");
                        });
                      });
              for_totals([](const std::string& k) {
                return text("chunks", k, ".add(lane_of_chunks", k, ".total());");
              });
            });
    for_totals([](const std::string& k) {
      return text("const auto total", k, " = chunks", k, ".total();");
    });
  }

  void reduce() {
    is_chunked() ? reduce_chunks() : reduce_span("0", c_.print(length()));
    c_.out.block(text("if (inside && along < ", takers(), ")"), [&] {
      c_.loop("TEGULA_UNROLL", text("int i = 0; i < ", columns() / takers(), "; ++i"), [&] {
        if (map_.across_columns) c_.out.line("const int k = i * ", takers(), " + along;");
        const std::string absent =
            map_.across_columns ? is_absent(c_.print(sweep_.shape[sweep_.vector_axis])) : "";
        if (!absent.empty()) c_.out.line("if (", absent, ") continue;");
        for (size_t k = 0; k < totals_.size(); ++k) {
          c_.out.line("store(", pack_.address(*totals_[k], map_.across_columns ? "k" : "0"),
                      ", total", k, ".of[i]);");
        }
      });
    });
  }

  KernelContext& c_;
  const Node& sweep_;
  ThreadMap map_;
  std::vector<Expr> axes_;
  PackPrinter pack_;
  const Block& totals_;
  bool uses_registers_;
};

}  // namespace

void emit_ordinary_sweep(KernelContext& context, const Node& sweep) {
  SweepEmitter(context, sweep).run();
}

}  // namespace tegula::cuda
