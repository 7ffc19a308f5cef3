#include "cpu/emit.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "codegen/records.h"
#include "codegen/spelling.h"
#include "cpu/layout.h"
#include "cpu/matmul.h"
#include "cpu/memory_hints.h"
#include "cpu/vector_access.h"
#include "passes/sweeps.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;
using passes::capacity_of;

namespace {

/// What the sweeps of one kernel share.
struct Context : KernelWriter {
  int lanes;
  ReductionTree tree;
  MemoryHints hints;
  /// The scratch that is in use at this point of the kernel.
  Expr scratch_top = {};
  bool shows_values = false;
  /// How many symbols the emitter has made for indices. Their ids are below any program's.
  int index_symbols = 0;

  /// The flag that says whether the buffer is stored past the cache; empty if it never is.
  std::string streams(int buffer) {
    return hints.streamed.contains(buffer) ? "streams_" + pointer(buffer) : "";
  }

  /// The statement that ends the kernel when the Check or Require fails.
  std::string fail(const Node& check, const std::string& culprit = "") {
    const int status = names.status_of(check);
    if (check.map.index.empty()) return text("return ", status, ";");
    shows_values = true;
    return text("return fault(", status, ", memory, ", fault_values(check, culprit), ");");
  }

  std::string take_scratch(const Expr& bytes) {
    return text("memory + (", print(std::exchange(scratch_top, scratch_top + bytes)), ")");
  }
};

/// A stretch of one dim: all of it, or the chunk that starts at the variable `chunk`.
struct Span {
  Expr extent;
  bool is_chunk = false;
};

/// Whether the node puts zeros where a load has no source, which such lanes hold anyway.
bool is_zero_padding(const Node& node) {
  if (!node.is(Primitive::Select)) return false;
  const Node& mask = *node.operands[0];
  const Node& load = *node.operands[1];
  return mask.op == Op::Mask && load.op == Op::Load && mask.map.conditions == load.map.conditions &&
         node.operands[2]->op == Op::Constant && node.operands[2]->bits == 0;
}

class SweepEmitter {
 public:
  SweepEmitter(Context& context, const Node& sweep)
      : c_(context),
        sweep_(sweep),
        axes_(axes_of(sweep.shape)),
        coordinate_(axes_[sweep.vector_axis]) {
    for (const Node* node : sweep.body) {
      const bool stores_total = node->op == Op::Store && node->operands[0]->op == Op::Reduce;
      if (stores_total) totals_.push_back(node);
      if (!stores_total && node->op != Op::Reduce)
        (varies(*node) ? inside_ : outside_).push_back(node);
    }
  }

  void run() {
    const Expr& length = sweep_.shape.back();
    is_chunked_ = !totals_.empty() && totals_[0]->operands[0]->order == Order::Tree &&
                  !proves_nonnegative(c_.tree.chunk - length);
    c_.out.block("", [&] { outer_loops(0); });
  }

 private:
  /// Whether the node differs from one vector to the next. The rest is computed before the loop.
  bool varies(const Node& node) {
    const auto moves = [&](const Expr& e) { return depends_on(e, coordinate_); };
    const bool result =
        !node.is_value() || std::ranges::any_of(node.map.conditions, moves) ||
        (node.op == Op::Load && (moves(c_.offset_of(node)) || is_written(node.buffer))) ||
        (node.op == Op::Index && moves(node.map.index[0])) ||
        std::ranges::any_of(node.operands, [&](Value v) { return varying_.contains(v); });
    if (result) varying_.insert(&node);
    return result;
  }

  bool is_written(int buffer) const {
    return std::ranges::any_of(
        sweep_.body, [&](const Node* node) { return node->writes() && node->buffer == buffer; });
  }

  void outer_loops(int dim) {
    if (dim < sweep_.vector_axis)
      return c_.count_up(axes_[dim], sweep_.shape[dim], [&] { outer_loops(dim + 1); });
    if (totals_.empty()) return pass_over({sweep_.shape.back()}, [](const VectorAccess&) {});
    if (dim + 1 == static_cast<int>(axes_.size())) return reduce_rows();
    reduce_columns();
  }

  struct Place {
    VectorAccess access;
    Expr offset;
    std::vector<Expr> conditions;
  };

  /// An index that is the same in all lanes becomes a scalar, so that the access stays a vector's.
  Place place_of(const Node& node, const VectorAccess& access) {
    Expr offset = c_.offset_of(node);
    std::vector<Expr> conditions = node.map.conditions;
    std::map<int, std::string> arrays;
    for (size_t k = 0; k < node.indices().size(); ++k) {
      const Value index = node.indices()[k];
      const int number = c_.index_symbols++;
      if (varying_.contains(index)) {
        const std::string& array = arrays[indexed_axis(k).atom()->id] = text("at", number);
        c_.out.line("int64_t ", array, "[kLanes];");
        c_.out.line("store(", array, ", ", name(index), ");");
        continue;
      }
      const Expr symbol = loaded_symbol(INT32_MIN + number);
      c_.out.line("const int64_t ", c_.print(symbol), " = first_lane(", name(index), ");");
      offset = substitute(offset, indexed_axis(k), symbol);
      for (Expr& condition : conditions) condition = substitute(condition, indexed_axis(k), symbol);
    }
    return {access.with_indices(arrays), offset, conditions};
  }

  std::string value_text(const Node& node, const VectorAccess& access) {
    switch (node.op) {
      case Op::Constant: return spell_constant(node.bits, node.dtype);
      case Op::Index: return access.index(node.map.index[0], int64);
      case Op::Mask: return access.mask(node.map.conditions);
      case Op::Load: {
        const Place place = place_of(node, access);
        return place.access.load(c_.pointer(node.buffer), node.dtype, place.offset,
                                 place.conditions);
      }
      default: break;
    }
    if (node.is(Primitive::Cast) && node.dtype == int32 && node.operands[0]->op == Op::Index) {
      return access.index(node.operands[0]->map.index[0], int32);
    }
    if (is_zero_padding(node)) return name(node.operands[1]);
    std::vector<std::string> operands;
    for (const Value operand : node.operands) operands.push_back(name(operand));
    return spell_elementwise(node, operands);
  }

  std::string name(Value value) {
    return text("v", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  void store(const Node& node, const VectorAccess& access, const std::string& value) {
    const Place place = place_of(node, access);
    const std::string pointer = c_.pointer(node.buffer);
    c_.out.line(node.op == Op::Atomic
                    ? place.access.atomic(pointer, node.dtype, place.offset, place.conditions,
                                          value, text("by_", info(node.primitive).name))
                    : place.access.store(pointer, node.dtype, place.offset, place.conditions, value,
                                         c_.streams(node.buffer)),
                ";");
  }

  void check(const Node& node, const VectorAccess& access) {
    const std::string value = name(node.operands[0]);
    const bool has_culprit = node.operands[0]->dtype == int64;
    const std::string failed = access.inside_or(
        has_culprit ? text("ne(", value, ", ", spell_constant(kNoCulprit, int64), ")")
                    : text("bit_not(", value, ")"),
        "Mask{}");
    c_.out.line("if (any(", failed, ")) ",
                c_.fail(node, has_culprit ? text("culprit(", failed, ", ", value, ")") : ""));
  }

  void print_prefetches() {
    for (const Prefetch& ahead : c_.hints.prefetches[&sweep_]) {
      std::vector<std::string> conditions;
      if (ahead.condition != 1) conditions.push_back(c_.print(ahead.condition));
      if (!c_.streams(ahead.buffer).empty()) conditions.push_back("!" + c_.streams(ahead.buffer));
      c_.out.line(conditions.empty() ? "" : text("if (", join(conditions, " && "), ") "),
                  "prefetch(", c_.pointer(ahead.buffer), " + (", c_.print(ahead.offset), "));");
    }
  }

  void print_nodes(const Block& nodes, const VectorAccess& access) {
    for (const Node* node : nodes) {
      if (node->is_value()) {
        const std::string value = value_text(*node, access);
        c_.out.line("const ", register_type(node->dtype), " ", name(node), " = ", value, ";");
      } else if (node->writes()) {
        store(*node, access, name(node->operands[0]));
      } else {
        check(*node, access);
      }
    }
  }

  using Step = std::function<void(const VectorAccess&)>;

  /// Calls `step` for the whole vectors of `span`, and again for the partial one.
  void vector_loop(const Span& span, const Step& step) {
    const auto with = [&](const std::optional<Expr>& count) {
      return [&, count] { step(VectorAccess(c_.names, coordinate_, c_.lanes, count)); };
    };
    if (coordinate_.is_constant()) return with(1)();
    const std::string j = c_.print(coordinate_);
    const std::string end = span.is_chunk ? "chunk_end" : c_.print(span.extent);
    c_.out.line("int64_t ", j, " = ", span.is_chunk ? "chunk" : "0", ";");
    if (!proves_nonnegative(c_.lanes - 1 - span.extent)) {
      // In a short body the loop's own steps count; a long one would only compile more slowly.
      constexpr int kShortBody = 20;
      if (vector_cost(sweep_) <= kShortBody) c_.out.line("#pragma GCC unroll 2");
      c_.out.block(text("for (; ", j, " + ", c_.lanes, " <= ", end, "; ", j, " += ", c_.lanes, ")"),
                   with(std::nullopt));
    }
    // Chunks are whole vectors, so only the last has a tail.
    const Expr rest = mod(span.extent, c_.lanes);
    const Expr count = rest.is_constant() ? rest : span.extent - coordinate_;
    if (rest != 0) c_.out.block(text("if (", j, " < ", end, ")"), with(count));
  }

  /// The body of the sweep for each vector of `span`, followed by `then`.
  void pass_over(const Span& span, const Step& then) {
    const auto body = [&] {
      print_nodes(outside_, VectorAccess(c_.names, coordinate_, c_.lanes, std::nullopt));
      vector_loop(span, [&](const VectorAccess& access) {
        if (access.is_whole()) print_prefetches();
        print_nodes(inside_, access);
        then(access);
      });
    };
    if (span.is_chunk || proves_nonnegative(span.extent - 1)) return body();
    // What is loaded before the loop may not exist if the loop is empty.
    c_.out.block(text("if (", c_.print(span.extent), " > 0)"), body);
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

  void declare_stored_lanes(std::string_view prefix, const Expr& columns) {
    for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
      const Expr vectors = ceil_div(capacity_of(columns), c_.lanes) * c_.tree.lanes;
      const std::string memory = c_.take_scratch(vectors * (c_.lanes * itemsize(reduce.dtype)));
      c_.out.line(tree_type("StoredLanes", reduce), " ", prefix, k, "(", identity(reduce), ", ",
                  memory, ", ", c_.print(columns), ");");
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

  std::string chunk_number() const { return text("chunk / ", c_.tree.chunk); }
  std::string chunk_count() { return c_.print(ceil_div(sweep_.shape.back(), c_.tree.chunk)); }

  void reduce_rows() {
    const Expr& length = sweep_.shape.back();
    const auto reduce_span = [&] {
      for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
        c_.out.line(tree_type("RowLanes", reduce), " lanes", k, "(", identity(reduce), ");");
      });
      pass_over({length, is_chunked_}, [&](const VectorAccess& access) {
        for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
          c_.out.line("lanes", k, ".add(",
                      access.inside_or(name(reduce.operands[0]), identity(reduce)), ");");
        });
      });
    };
    if (is_chunked_) {
      declare_stored_lanes("chunks", 1);
      chunk_loop([&] {
        reduce_span();
        for (size_t k = 0; k < totals_.size(); ++k) {
          c_.out.line("chunks", k, ".add(", chunk_number(), ", 0, lanes", k,
                      ".total(chunk_end - chunk));");
        }
      });
    } else {
      reduce_span();
    }
    for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
      store(root, VectorAccess(c_.names, 0, c_.lanes, 1),
            is_chunked_ ? text("chunks", k, ".total(", chunk_count(), ", 0)")
                        : text("lanes", k, ".total(", c_.print(length), ")"));
    });
  }

  void reduce_columns() {
    const Expr& length = sweep_.shape.back();
    const Span columns{sweep_.shape[sweep_.vector_axis]};
    const std::string row = c_.print(axes_.back());
    const std::string column = c_.print(coordinate_);
    const auto add_row = [&] {
      pass_over(columns, [&](const VectorAccess& /*access*/) {
        for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
          c_.out.line("lanes", k, ".add(", row, is_chunked_ ? " - chunk, " : ", ", column, ", ",
                      name(reduce.operands[0]), ");");
        });
      });
    };
    declare_stored_lanes("lanes", columns.extent);
    if (is_chunked_) {
      declare_stored_lanes("chunks", columns.extent);
      chunk_loop([&] {
        c_.out.block(text("for (int64_t ", row, " = chunk; ", row, " < chunk_end; ++", row, ")"),
                     add_row);
        vector_loop(columns, [&](const VectorAccess& /*access*/) {
          for (size_t k = 0; k < totals_.size(); ++k) {
            c_.out.line("chunks", k, ".add(", chunk_number(), ", ", column, ", lanes", k,
                        ".total(chunk_end - chunk, ", column, "));");
          }
        });
      });
    } else {
      c_.out.block("", [&] { c_.count_up(axes_.back(), length, add_row); });
    }
    vector_loop(columns, [&](const VectorAccess& access) {
      for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
        store(root, access,
              text(is_chunked_ ? "chunks" : "lanes", k, ".total(",
                   is_chunked_ ? chunk_count() : c_.print(length), ", ", column, ")"));
      });
    });
  }

  Context& c_;
  const Node& sweep_;
  std::vector<Expr> axes_;
  Expr coordinate_;
  /// The nodes before the vector loop, those in it, and the stores of reductions after it.
  Block outside_;
  Block inside_;
  Block totals_;
  bool is_chunked_ = false;
  std::set<Value> varying_;
  std::unordered_map<Value, size_t> numbers_;
};

struct Needs {
  Expr scratch_bytes;
  Expr work;
};

/// State may cross any loop, so all locals are declared at the start of the kernel; except that
/// those of one of its Whens cost nothing unless it runs.
void declare_locals(Context& c, const Block& block, bool defers_to_whens) {
  std::map<int, int> users;
  for (const Node* node : block) {
    for (const int buffer : passes::locals_in(c.program, {node}))
      users[buffer] += defers_to_whens && node->op == Op::When ? 1 : 2;
  }
  for (const int buffer : passes::locals_in(c.program, block)) {
    if (users[buffer] > 1 && !c.locals.contains(buffer))
      c.declare_local(buffer, c.take_scratch(passes::local_bytes(c.program.buffers[buffer])));
  }
}

/// For weighing work: how often a loop runs, if its bounds give no hint.
constexpr int64_t kTypicalTrips = 64;

/// `counter` is that of the innermost loop around the block.
Needs emit_block(Context& c, const Block& block, const Expr& counter, bool is_outermost) {
  const Expr start = c.scratch_top;
  declare_locals(c, block, is_outermost);
  const Expr top = c.scratch_top;
  Needs needs;
  for (const Node* node : block) {
    Needs inner;
    const auto body = [&] {
      inner = emit_block(c, node->body, node->op == Op::Loop ? node->symbols[0] : counter, false);
    };
    if (const Value matmul = passes::matmul_in(*node)) {
      print_matmul(c, *node, counter, c.take_scratch(0));
      inner = {matmul_scratch_bytes(*matmul), matmul_work(*matmul)};
    } else if (const Value routine = passes::row_routine_in(*node)) {
      c.run_row_routine(*node, {});
      // Both take an element at a time, and a sort takes each several times.
      inner.work =
          element_count(capacity_of(node->shape)) * c.lanes * (routine->op == Op::Sort ? 20 : 2);
    } else if (node->op == Op::Sweep) {
      SweepEmitter(c, *node).run();
      inner = {c.scratch_top - top, element_count(capacity_of(node->shape)) * vector_cost(*node)};
    } else if (node->op == Op::Bind) {
      const Node& load = *node->operands[0];
      c.bind(*node, text("first_lane(load_splat(", c.pointer(load.buffer), " + (",
                         c.print(c.offset_of(load)), ")))"));
    } else if (node->op == Op::Require) {
      c.out.line("if ((", c.print(node->condition), ") == 0) ", c.fail(*node));
    } else if (node->op == Op::Print) {
      append_record(c, *node);
    } else if (node->op == Op::When) {
      c.out.block(text("if ((", c.print(node->condition), ") != 0)"), body);
      const Expr runs = varies_in_kernel(node->condition) ? 1 : node->condition;
      inner = {inner.scratch_bytes * runs, inner.work * runs};
    } else if (node->op == Op::Loop) {
      c.out.block("", [&] { c.count_up(node->symbols[0], node->shape[0], body); });
      inner.work = inner.work * max(upper_bound(node->shape[0]).value_or(kTypicalTrips), 0);
    }
    c.scratch_top = top;
    needs = {max(needs.scratch_bytes, inner.scratch_bytes), needs.work + inner.work};
  }
  return {top - start + needs.scratch_bytes, needs.work};
}

}  // namespace

codegen::KernelCode emit(const Program& program, const Node& parallel, int lanes,
                         ReductionTree tree) {
  codegen::KernelCode code;
  Context c{{program, parallel, code}, lanes, tree, plan_memory_hints(program, parallel, lanes)};
  for (const auto& [buffer, condition] : c.hints.streamed) {
    c.out.line("const bool ", c.streams(buffer), " = ", c.print(condition),
               " != 0 && is_line_aligned(", c.pointer(buffer), ");");
  }
  c.out.block("for (int64_t iteration = begin; iteration < end; ++iteration)", [&] {
    c.unflatten("iteration", parallel.symbols, parallel.shape);
    const Needs needs = emit_block(c, parallel.body, 0, true);
    code.scratch_bytes = c.shows_values ? max(needs.scratch_bytes, 64) : needs.scratch_bytes;
    code.iteration_work = needs.work;
  });
  c.out.line("return 0;");
  code.iterations = element_count(parallel.shape);

  Source head(1);
  for (size_t k = 0; k < code.buffers.size(); ++k) {
    const std::string type = c.pointer_type(code.buffers[k]);
    head.line(type, " const b", k, " = static_cast<", type, ">(buffers[", k, "]);");
  }
  for (size_t k = 0; k < code.parameters.size(); ++k)
    head.line("const int64_t p", k, " = parameters[", k, "];");
  head.line("char* const memory = static_cast<char*>(scratch);");
  code.source = text(
      "TEGULA_KERNEL(void* const* buffers, const int64_t* parameters, int64_t begin, int64_t end,\n"
      "              void* scratch) {\n",
      head.str(), c.out.str(), "}\n");
  return code;
}

}  // namespace tegula::cpu
