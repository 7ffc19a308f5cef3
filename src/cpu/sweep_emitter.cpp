#include "cpu/sweep_emitter.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "codegen/spelling.h"
#include "cpu/sweep_facts.h"
#include "cpu/vector_access.h"
#include "passes/materialize.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;
using passes::capacity_of;

namespace {

/// In a short body a loop's own steps count; a long one would only compile more slowly if unrolled.
constexpr int kShortBody = 20;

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
    if (dim + 1 == sweep_.vector_axis && print_transposed_copy()) return;
    if (dim < sweep_.vector_axis)
      return c_.count_up(axes_[dim], sweep_.shape[dim], [&] { outer_loops(dim + 1); });
    if (totals_.empty()) return pass_over({sweep_.shape.back()}, [](const VectorAccess&) {});
    reduces_columns(sweep_) ? reduce_columns() : reduce_rows();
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
                                          value, text("by_", info(node.primitive).name),
                                          is_private(c_.program, c_.parallel, node))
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
      if (vector_cost(sweep_) <= kShortBody && !reduces_columns(sweep_))
        c_.out.line("#pragma GCC unroll 2");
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
      fold("chunks", chunk_count());
    } else {
      reduce_span();
    }
    for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
      store(root, VectorAccess(c_.names, 0, c_.lanes, 1),
            is_chunked_ ? text("chunks", k, ".total(0)")
                        : text("lanes", k, ".total(", c_.print(length), ")"));
    });
  }

  /// Rows that are a block of columns lie apart, where the hardware's prefetcher loses them.
  void prefetch_rows(const Expr& row) {
    // On Zen 4, this and bands took a sum of 4099x1000 from 935 us to 140.
    constexpr int64_t kRowsAhead = 2;
    constexpr int64_t kFewRows = 16;
    for (const Node* node : inside_) {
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

  /// Reduces the rows from `first` to `end`, in the prelude's bands.
  void add_rows(const std::string& first, const std::string& end) {
    const std::string row = axes_.back().is_constant() ? "row" : c_.print(axes_.back());
    const std::string place = text("top - ", first, ", ", c_.print(coordinate_));
    const bool is_short = vector_cost(sweep_) <= kShortBody / 2;
    const auto add_turn = [&](const VectorAccess& access) {
      c_.out.line("const int64_t ", row, " = top + gap * turn;");
      if (access.is_whole()) prefetch_rows(axes_.back());
      print_nodes(outside_, VectorAccess(c_.names, coordinate_, c_.lanes, std::nullopt));
      print_nodes(inside_, access);
      for_each_total([&](size_t k, const Node& /*store*/, const Node& reduce) {
        c_.out.line("band", k, ".add(turn, ", name(reduce.operands[0]), ");");
      });
    };
    const auto add_bands = [&](bool are_full) {
      vector_loop({sweep_.shape[sweep_.vector_axis]}, [&](const VectorAccess& access) {
        for (size_t k = 0; k < totals_.size(); ++k)
          c_.out.line("auto band", k, " = lanes", k, ".begin_band(", place, ", gap);");
        c_.out.line("#pragma GCC unroll ", is_short ? 4 : 1);
        c_.out.block("for (int turn = 0; turn < kBandTurns; ++turn)", [&] {
          add_turn(access);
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

  void reduce_columns() {
    const Expr& length = sweep_.shape.back();
    const Span columns{sweep_.shape[sweep_.vector_axis]};
    const std::string column = c_.print(coordinate_);
    declare_stored_lanes("lanes", columns.extent);
    if (is_chunked_) {
      declare_stored_lanes("chunks", columns.extent);
      chunk_loop([&] {
        add_rows("chunk", "chunk_end");
        vector_loop(columns, [&](const VectorAccess& /*access*/) {
          for (size_t k = 0; k < totals_.size(); ++k) {
            c_.out.line("chunks", k, ".add(", chunk_number(), ", ", column, ", lanes", k, ".total(",
                        column, "));");
          }
        });
      });
      fold("chunks", chunk_count());
    } else {
      c_.out.block("", [&] { add_rows("0", c_.print(length)); });
    }
    vector_loop(columns, [&](const VectorAccess& access) {
      for_each_total([&](size_t k, const Node& root, const Node& /*reduce*/) {
        store(root, access, text(is_chunked_ ? "chunks" : "lanes", k, ".total(", column, ")"));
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

}  // namespace

void emit_sweep(Context& context, const Node& sweep) { SweepEmitter(context, sweep).run(); }

}  // namespace tegula::cpu
