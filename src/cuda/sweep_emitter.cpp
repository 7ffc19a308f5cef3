#include "cuda/sweep_emitter.h"

#include <algorithm>
#include <bit>
#include <set>
#include <unordered_map>

#include "codegen/spelling.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;

namespace {

class SweepEmitter {
 public:
  SweepEmitter(KernelContext& context, const Node& sweep)
      : c_(context), sweep_(sweep), map_(sweep), axes_(axes_of(sweep.shape)) {
    for (const Node* node : sweep.body) {
      if (node->op == Op::Store && node->operands[0]->op == Op::Reduce) {
        totals_.push_back(node);
      } else if (node->op != Op::Reduce) {
        pointwise_.push_back(node);
        if (moves_packs(*node)) packed_.insert(node);
      }
      if (node->buffer >= 0 && c_.is_in_registers(node->buffer)) uses_registers_ = true;
    }
  }

  void run() {
    steps("outer", map_.outer_steps, [&] {
      place_thread();
      totals_.empty() ? along_row("0", c_.print(length())) : reduce();
    });
  }

 private:
  const Expr& length() const { return sweep_.shape.back(); }

  /// Whether the access can be a whole aligned pack, given conditions that this notes.
  bool moves_packs(const Node& node) {
    if (node.buffer < 0 || c_.is_in_registers(node.buffer) || map_.across_columns || map_.pack == 1)
      return false;
    const Expr offset = c_.offset_of(node);
    const auto is_linear = [&](const Expr& e) { return slope(e, axes_.back()).has_value(); };
    if (slope(offset, axes_.back()) != 1 || !std::ranges::all_of(node.map.conditions, is_linear))
      return false;
    const int bytes = std::min(16, map_.pack * itemsize(node.dtype));
    const Expr is_aligned = alignment_condition(offset, axes_.back(), bytes / itemsize(node.dtype));
    const Expr is_whole = equals(mod(length(), map_.pack), 0);
    if (is_aligned == 0 || is_whole == 0) return false;
    for (const Expr& condition : {is_aligned, is_whole}) {
      if (condition != 1 && std::ranges::count(c_.packing_conditions, condition) == 0)
        c_.packing_conditions.push_back(condition);
    }
    int& alignment = c_.packing_alignments[node.buffer];
    if (!c_.memory.buffers.contains(node.buffer)) alignment = std::max(alignment, bytes);
    return true;
  }

  void loop(std::string_view unrolling, const std::string& head,
            const std::function<void()>& body) {
    c_.out.line(unrolling);
    c_.out.block(text("for (", head, ")"), body);
  }

  /// Registers cannot be indexed at run time, so loops over them are unrolled whole. Others take
  /// two packs at a time, to keep more than one load in flight.
  void steps(const std::string& name, const Expr& count, const std::function<void()>& body) {
    const bool is_innermost = name == "step" || map_.inner_steps == 1;
    loop(uses_registers_ ? "TEGULA_UNROLL"
                         : (is_innermost ? "TEGULA_UNROLL_TWICE" : "TEGULA_ROLLED"),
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

  std::string name(Value value) {
    return text("v", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  /// `e` at element `k` of the pack.
  std::string at(const Expr& e, const std::string& k) {
    const int last = static_cast<int>(axes_.size()) - 1;
    return c_.names.expr(e, {{last, k == "0" ? "first" : text("(first + ", k, ")")}});
  }

  std::string address(const Node& access, const std::string& k) {
    return text(c_.pointer(access.buffer), " + (", at(c_.offset_of(access), k), ")");
  }

  std::string holds(const Node& node, const std::string& k) {
    if (node.map.conditions.empty()) return "true";
    return join(node.map.conditions, " && ",
                [&](const Expr& e) { return text(at(e, k), " >= 0"); });
  }

  std::string register_of(const Node& access) {
    return text(c_.pointer(access.buffer), "[(outer * ", c_.print(map_.inner_steps), " + step) * ",
                map_.pack, " + k]");
  }

  std::string load_one(const Node& load) {
    const std::string element = text("load(", address(load, "k"), ")");
    if (load.map.conditions.empty()) return element;
    return text(holds(load, "k"), " ? ", element, " : ", register_type(load.dtype), "{}");
  }

  std::string value_text(const Node& node) {
    switch (node.op) {
      case Op::Constant: return spell_constant(node.bits, node.dtype);
      case Op::Index: return at(node.map.index[0], "k");
      case Op::Mask: return holds(node, "k");
      case Op::Load: {
        if (c_.is_in_registers(node.buffer)) return register_of(node);
        if (!packed_.contains(&node)) return load_one(node);
        return text(name(&node), "_is_packed ? ", name(&node), "_pack[k] : (", load_one(node), ")");
      }
      default: break;
    }
    std::vector<std::string> operands;
    for (const Value operand : node.operands) operands.push_back(name(operand));
    return spell_elementwise(node, operands);
  }

  void print_element() {
    for (const Node* node : pointwise_) {
      if (node->is_value()) {
        const std::string value = value_text(*node);
        c_.out.line("const ", register_type(node->dtype), " ", name(node), " = ", value, ";");
        continue;
      }
      const std::string value = name(node->operands[0]);
      if (node->op == Op::Check) {
        c_.out.line("if (!", value, ") report_fault(fault_address, fault_base + ",
                    c_.names.status_of(*node), ");");
      } else if (c_.is_in_registers(node->buffer)) {
        c_.out.line(register_of(*node), " = ", value, ";");
      } else {
        const std::string gathered = packed_.contains(node) ? text("if (kPacked) ", name(node),
                                                                   "_pack[k] = ", value, "; else ")
                                                            : "";
        c_.out.line(gathered, "store(", address(*node, "k"), ", ", value, ");");
      }
    }
    for_each_total([&](size_t k, const Node& reduce) {
      c_.out.line("lanes", k, ".add(k, ", name(reduce.operands[0]), ");");
    });
  }

  /// The pack that starts at `first`, of which the elements before `end` exist. All its wide loads
  /// are issued before any arithmetic, and its wide stores after.
  void print_pack(const std::string& end) {
    const std::string last = text(map_.pack - 1);
    for (const Node* node : pointwise_) {
      if (!packed_.contains(node)) continue;
      c_.out.line(register_type(node->dtype), " ", name(node), "_pack[", map_.pack, "] = {};");
      if (node->op != Op::Load) continue;
      // Conditions are linear, so they hold throughout if they hold at both ends.
      const std::string whole = node->map.conditions.empty()
                                    ? ""
                                    : text(" && ", holds(*node, "0"), " && ", holds(*node, last));
      c_.out.line("const bool ", name(node), "_is_packed = kPacked", whole, ";");
      c_.out.line("if (", name(node), "_is_packed) load_pack(", address(*node, "0"), ", ",
                  name(node), "_pack);");
    }
    loop("TEGULA_UNROLL", text("int k = 0; k < ", map_.pack, "; ++k"), [&] {
      if (mod(length(), map_.pack) != 0)
        c_.out.line("if (", packed_.empty() ? "" : "!kPacked && ", "first + k >= ", end,
                    ") continue;");
      print_element();
    });
    for (const Node* node : pointwise_) {
      if (node->op == Op::Store && packed_.contains(node))
        c_.out.line("if (kPacked) store_pack(", address(*node, "0"), ", ", name(node), "_pack);");
    }
  }

  /// The thread's packs of [start, end), with neighbouring threads taking neighbouring packs.
  void along_row(const std::string& start, const std::string& end) {
    const int width = map_.threads_along * map_.pack;
    steps("step", is_chunked() ? Expr(kTree.chunk / width) : map_.inner_steps, [&] {
      c_.out.line("const int64_t first = ", start == "0" ? "" : start + " + ", "step * ", width,
                  " + along * ", map_.pack, ";");
      const bool is_full = !is_chunked() && length() == map_.inner_steps * width;
      c_.out.block(is_full ? "if (inside)" : text("if (inside && first < ", end, ")"),
                   [&] { print_pack(end); });
    });
  }

  void for_each_total(const std::function<void(size_t, const Node&)>& visit) {
    for (size_t k = 0; k < totals_.size(); ++k) visit(k, *totals_[k]->operands[0]);
  }

  static std::string combiner(const Node& reduce) {
    return text("by_", info(reduce.primitive).name);
  }

  /// One of the prelude's Lanes or Branches for each reduction.
  void declare(std::string_view type, std::string_view prefix, int size) {
    for_each_total([&](size_t k, const Node& reduce) {
      c_.out.line(type, "<", combiner(reduce), ", ", register_type(reduce.dtype), ", ", size, "> ",
                  prefix, k, "(",
                  spell_constant(identity_of(reduce.primitive, reduce.dtype), reduce.dtype), ");");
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
      declare("Branches", "own", std::bit_width(static_cast<unsigned>(kBlockThreads / threads)));
      loop("TEGULA_ROLLED", "int pack = along * packs; pack < (along + 1) * packs; ++pack", [&] {
        declare("Lanes", "lanes", map_.pack);
        loop("TEGULA_ROLLED",
             text("int64_t first = ", start, " + pack * ", map_.pack, "; inside && first < ", end,
                  "; first += ", kTree.lanes),
             [&] { print_pack(end); });
        for_totals(
            [](const std::string& k) { return text("own", k, ".add(lanes", k, ".total());"); });
      });
    } else {
      declare("Lanes", "lanes", map_.pack);
      along_row(start, end);
    }
    c_.exchanges = true;
    for_each_total([&](size_t k, const Node& reduce) {
      const std::string call =
          map_.across_columns
              ? text("join_strided<", combiner(reduce), ", ", threads, ", ", map_.threads_across(),
                     ">(own")
              : text("join_neighbours<", combiner(reduce), ", ", threads, ">(lanes");
      c_.out.line("const ", register_type(reduce.dtype), " total", k, " = ", call, k,
                  ".total(), exchange);");
    });
  }

  /// The chunks are taken lane by lane, so that their results arrive as whole branches.
  void reduce_chunks() {
    const std::string count = c_.print(ceil_div(length(), kTree.chunk));
    declare("Branches", "chunks", std::bit_width(static_cast<uint64_t>(kTree.lanes)));
    loop("TEGULA_ROLLED",
         text("int64_t lane = 0; lane < min(", count, ", ", kTree.lanes, "); ++lane"), [&] {
           declare("Lanes", "lane_of_chunks", 1);
           loop("TEGULA_ROLLED",
                text("int64_t chunk = lane; chunk < ", count, "; chunk += ", kTree.lanes), [&] {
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
        c_.out.line("store(", address(*totals_[k], "0"), ", total", k, ");");
    });
  }

  KernelContext& c_;
  const Node& sweep_;
  ThreadMap map_;
  std::vector<Expr> axes_;
  /// The stores of reductions, and all else but the reductions themselves.
  Block totals_;
  Block pointwise_;
  std::set<const Node*> packed_;
  bool uses_registers_ = false;
  std::unordered_map<Value, size_t> numbers_;
};

}  // namespace

void emit_sweep(KernelContext& context, const Node& sweep) { SweepEmitter(context, sweep).run(); }

}  // namespace tegula::cuda
