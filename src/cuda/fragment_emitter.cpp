// Prints the sweeps that run in fragments, over prelude/fragments.h and prelude/matmul.h. Slot `r`,
// `c` of a thread is the point `j0`, `first` of the sweep.
#include "codegen/spelling.h"
#include "cuda/pack_printer.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace codegen;
using namespace ir;
using passes::capacity_of;

namespace {

/// Prints `body` for each `step`th of `count` slots.
void over_slots(KernelContext& c, std::string_view slot, int64_t count, int step,
                const std::function<void()>& body) {
  c.loop("TEGULA_UNROLL",
         text("int ", slot, " = 0; ", slot, " < ", count, "; ", slot, " += ", step), body);
}

class FragmentEmitter {
 public:
  FragmentEmitter(KernelContext& context, const Node& sweep)
      : c_(context),
        sweep_(sweep),
        plan_(context.schedule.fragments),
        slots_(plan_.grid.slots_for(sweep.shape)),
        is_column_(sweep.shape.size() == 1),
        pack_(context, sweep,
              {is_column_ ? 1 : 2, is_column_ ? 0 : 1,
               [this](const Node& access) { return slot_of(access); },
               is_column_ ? "warps.leads_row()" : ""}) {}

  /// Points past the valid extents are computed too, unless that could be seen.
  void run() {
    Masks masks;
    for (const Node* node : sweep_.body) {
      const bool is_in_memory = node->buffer >= 0 && !plan_.buffers.contains(node->buffer);
      const bool is_seen = node->op == Op::Check || is_in_memory;
      const Masks own = plan_.masks.contains(node) ? plan_.masks.at(node) : Masks{is_seen, is_seen};
      masks = {masks.rows || own.rows, masks.columns || own.columns || node->op == Op::Reduce};
    }
    const std::string row = is_column_ ? "first" : "j0";
    if (masks.rows) is_row_absent_ = is_past(row, 0, plan_.grid.rows_in(slots_));
    over_slots(c_, "r", slots_.rows, 1, [&] {
      c_.out.line("const int64_t ", row, " = warps.row(r);");
      is_column_ ? pack_.print(is_row_absent_, [] {}) : along_row(masks.columns);
    });
  }

 private:
  std::string slot_of(const Node& access) {
    const bool is_tile = plan_.buffers.at(access.buffer).slots.columns > 1;
    return text(c_.pointer(access.buffer), is_tile ? "[r][c + k]" : "[r][0]");
  }

  /// Whether `position`, which is below `reach`, lies past the extent of `dim`; empty if it cannot.
  std::string is_past(const std::string& position, size_t dim, int64_t reach) {
    const Expr& extent = sweep_.shape[dim];
    if (extent.is_constant()) return extent == reach ? "" : text(position, " >= ", extent);
    const Expr capacity = capacity_of(extent);
    c_.packing.require(equals(extent, capacity));
    const std::string ragged = text(position, " >= int(", c_.print(extent), ")");
    if (capacity == reach) return text("(!kPacked && ", ragged, ")");
    return text("(kPacked ? ", position, " >= ", capacity, " : ", ragged, ")");
  }

  void along_row(bool masks_columns) {
    pack_.for_each_total([&](size_t k, const Node& reduce) {
      c_.out.line(register_type(reduce.dtype), " terms", k, "[", slots_.columns, "];");
    });
    const auto is_column_past = [&](const std::string& position) {
      return masks_columns ? is_past(position, 1, plan_.grid.columns_in(slots_)) : "";
    };
    over_slots(c_, "c", slots_.columns, 2, [&] {
      pack_.for_each_total([&](size_t k, const Node& reduce) {
        c_.out.line("terms", k, "[c] = terms", k, "[c + 1] = ", identity(reduce), ";");
      });
      c_.out.line("const int64_t first = warps.column(c);");
      for (const std::string& is_absent : {is_row_absent_, is_column_past("first")}) {
        if (!is_absent.empty()) c_.out.line("if (", is_absent, ") continue;");
      }
      pack_.print(mod(sweep_.shape[1], 2) == 0 ? "" : is_column_past("first + k"), [&] {
        pack_.for_each_total([&](size_t k, const Node& reduce) {
          c_.out.line("terms", k, "[c + k] = ", pack_.name(reduce.operands[0]), ";");
        });
      });
    });
    pack_.for_each_total([&](size_t k, const Node& reduce) {
      c_.out.line("const ", register_type(reduce.dtype), " total", k, " = join_row<",
                  combiner(reduce), ">(terms", k, ", ", identity(reduce), ", warps.lane);");
      const Node& store = *pack_.totals()[k];
      const std::string guard = is_row_absent_.empty() ? "" : text("if (!(", is_row_absent_, ")) ");
      if (plan_.buffers.contains(store.buffer))
        return c_.out.line(guard, slot_of(store), " = total", k, ";");
      c_.out.line(guard, "if (warps.leads_row()) store(", pack_.address(store, "0"), ", total", k,
                  ");");
    });
  }

  KernelContext& c_;
  const Node& sweep_;
  const Fragments& plan_;
  Slots slots_;
  /// The sweep has one value for each row.
  bool is_column_;
  PackPrinter pack_;
  std::string is_row_absent_;
};

class MatmulEmitter {
 public:
  MatmulEmitter(KernelContext& context, const Node& sweep)
      : c_(context),
        matmul_(*passes::matmul_in(sweep)),
        store_(*sweep.body.back()),
        plan_(context.schedule.fragments),
        slots_(plan_.grid.slots_for(sweep.shape)) {}

  void run() {
    const Expr& depth = matmul_.operands[0]->shape[1];
    c_.out.line("const Extents valid = {int(", c_.print(matmul_.shape[0]), "), int(",
                c_.print(matmul_.shape[1]), "), int(", c_.print(depth), ")};");
    declare_operand("left", 0);
    declare_operand("right", 1);
    const bool from_zero = matmul_.operands[2]->op == Op::Constant;
    if (plan_.buffers.contains(store_.buffer)) {
      const std::string sums = c_.pointer(store_.buffer);
      const Masks masks = plan_.masks.at(&store_);
      if (from_zero) for_each_sum(masks, text(sums, "[r][c] = 0;"));
      return multiply(sums, depth, masks);
    }
    const std::string address =
        text(c_.pointer(store_.buffer), " + (", c_.print(c_.offset_of(store_)), ")");
    c_.out.line(register_type(matmul_.dtype), " sums[", slots_.rows, "][", slots_.columns,
                "] = {};");
    if (!from_zero) for_each_sum({true, true}, text("sums[r][c] = load(", address, ");"));
    multiply("sums", depth, {});
    for_each_sum({true, true}, text("store(", address, ", sums[r][c]);"));
  }

 private:
  void declare_operand(std::string_view name, int which) {
    const Node& load = *matmul_.operands[which];
    const std::string type = storage_type(load.dtype), pointer = c_.pointer(load.buffer);
    if (plan_.buffers.contains(load.buffer))
      return c_.out.line("const auto ", name, " = held<", type, ">(", pointer, ");");
    const Buffer& buffer = c_.program.buffers[load.buffer];
    const bool is_shared = c_.schedule.memory.is_in(Placement::Kind::Shared, load.buffer);
    c_.out.line("const Staged<", type, ", ", floor_div(buffer.shape[which], 16) * 16, ", ",
                buffer.strides[which], ", ", buffer.strides[1 - which], ", ",
                is_shared ? "true" : "false", "> ", name, "{", pointer, "};");
  }

  void for_each_sum(Masks masks, const std::string& statement) {
    over_slots(c_, "r", slots_.rows, 1, [&] {
      over_slots(c_, "c", slots_.columns, 1, [&] {
        if (!masks.rows && !masks.columns) return c_.out.line(statement);
        c_.out.line("const int64_t j0 = warps.row(r), j1 = warps.column(c);");
        c_.out.line("if (j0 < valid.rows && j1 < valid.columns) ", statement);
      });
    });
  }

  void multiply(const std::string& sums, const Expr& depth, Masks masks) {
    const Expr limit = max(capacity_of(depth), 1);
    const auto call = [&](bool is_whole, bool keeps_rest) {
      return text("multiply<", slots_.rows, ", ", slots_.columns, ", ", limit,
                  is_whole ? ", true" : ", false", keeps_rest ? ", true" : ", false", ">(warps, ",
                  sums, ", left, right, valid);");
    };
    const Expr fills_slots =
        (masks.rows ? equals(matmul_.shape[0], plan_.grid.rows_in(slots_)) : 1) *
        (masks.columns ? equals(matmul_.shape[1], plan_.grid.columns_in(slots_)) : 1);
    const Expr is_plain = equals(depth, limit) * fills_slots;
    if (is_plain == 1) return c_.out.line(call(true, false));
    if (is_plain != 0) c_.out.line("if (", c_.print(is_plain), ") ", call(true, false));
    c_.out.line(is_plain != 0 ? "else " : "", call(depth == limit, fills_slots != 1));
  }

  KernelContext& c_;
  const Node& matmul_;
  const Node& store_;
  const Fragments& plan_;
  Slots slots_;
};

}  // namespace

void emit_fragment_sweep(KernelContext& context, const Node& sweep) {
  FragmentEmitter(context, sweep).run();
}

void emit_matmul(KernelContext& context, const Node& sweep) {
  context.out.block("", [&] { MatmulEmitter(context, sweep).run(); });
}

}  // namespace tegula::cuda
