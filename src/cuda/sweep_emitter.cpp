// Prints an ordinary Sweep for the threads of a block. See cuda/thread_map.h for who does what.
#include <bit>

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
              {map_.pack, !map_.across_columns,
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
  /// its few warps hide less of the wait.
  const char* partly_unrolled() const {
    const bool takes_four = !c_.schedule.fragments.sweeps.empty() && pack_.has_wide_loads();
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
      if (sweep_.shape[dim] != map_.outer[dim])
        limits.push_back(text(c_.print(axes_[dim]), " < ", c_.print(sweep_.shape[dim])));
    }
    c_.out.line("const bool inside = ", limits.empty() ? "true" : join(limits, " && "), ";");
  }

  std::string register_of(const Node& access) {
    return text(c_.pointer(access.buffer), "[(outer * ", c_.print(map_.inner_steps), " + step) * ",
                map_.pack, " + k]");
  }

  /// The pack that starts at `first`, of which the elements before `end` exist.
  void print_pack(const std::string& end) {
    const std::string is_absent =
        text(pack_.has_wide_accesses() ? "!kPacked && " : "", "first + k >= ", end);
    pack_.print(mod(length(), map_.pack) == 0 ? "" : is_absent, [&] {
      pack_.for_each_total([&](size_t k, const Node& reduce) {
        c_.out.line("lanes", k, ".add(k, ", pack_.name(reduce.operands[0]), ");");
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

  /// One of the prelude's Lanes or Branches for each reduction.
  void declare(std::string_view type, std::string_view prefix, int size) {
    pack_.for_each_total([&](size_t k, const Node& reduce) {
      c_.out.line(type, "<", combiner(reduce), ", ", register_type(reduce.dtype), ", ", size, "> ",
                  prefix, k, "(", identity(reduce), ");");
    });
  }

  void for_totals(const std::function<std::string(const std::string&)>& statement) {
    for (size_t k = 0; k < totals_.size(); ++k) c_.out.line(statement(text(k)));
  }

  bool is_chunked() const {
    return !totals_.empty() && totals_[0]->operands[0]->order == Order::Tree &&
           !proves_nonnegative(kTree.chunk - length());
  }

  /// Defines `total0`, ... as the reductions of [start, end), in the thread with `along == 0`.
  void reduce_span(const std::string& start, const std::string& end) {
    const int threads = map_.threads_along;
    if (map_.across_columns) {
      // Each thread takes a run of lanes, a pack of them at a time.
      c_.out.line("const int packs = packs_per_thread(", end, " - ", start, ", ", threads, ");");
      declare("Branches", "own", std::bit_width(static_cast<unsigned>(kMostThreads / threads)));
      c_.loop("TEGULA_ROLLED", "int pack = along * packs; pack < (along + 1) * packs; ++pack", [&] {
        declare("Lanes", "lanes", map_.pack);
        c_.loop("TEGULA_ROLLED",
                text("int64_t first = ", start, " + pack * ", map_.pack, "; inside && first < ",
                     end, "; first += ", kTree.lanes),
                [&] { print_pack(end); });
        for_totals(
            [](const std::string& k) { return text("own", k, ".add(lanes", k, ".total());"); });
      });
    } else {
      declare("Lanes", "lanes", map_.pack);
      along_row(start, end);
    }
    c_.exchanges = true;
    pack_.for_each_total([&](size_t k, const Node& reduce) {
      const std::string call =
          map_.across_columns
              ? text("join_strided<", combiner(reduce), ", ", threads, ", ", map_.threads_across(),
                     ">(own")
              : text("join_neighbours<", combiner(reduce), ", ", threads, ">(lanes");
      c_.out.line("const ", register_type(reduce.dtype), " total", k, " = ", call, k,
                  ".total(), exchange, thread);");
    });
  }

  /// The chunks are taken lane by lane, so that their results arrive as whole branches.
  void reduce_chunks() {
    const std::string count = c_.print(ceil_div(length(), kTree.chunk));
    declare("Branches", "chunks", std::bit_width(static_cast<uint64_t>(kTree.lanes)));
    c_.loop("TEGULA_ROLLED",
            text("int64_t lane = 0; lane < min(", count, ", ", kTree.lanes, "); ++lane"), [&] {
              declare("Lanes", "lane_of_chunks", 1);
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
    c_.out.block("if (inside && along == 0)", [&] {
      for (size_t k = 0; k < totals_.size(); ++k)
        c_.out.line("store(", pack_.address(*totals_[k], "0"), ", total", k, ");");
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
