#include "cpu/matmul.h"

#include <algorithm>

#include "codegen/spelling.h"
#include "cpu/decoder_printer.h"
#include "cpu/prelude/sizes.h"
#include "cpu/product_blocks.h"
#include "cpu/product_operands.h"
#include "passes/sweeps.h"

namespace tegula::cpu {

using namespace ir;
using codegen::storage_type;
using passes::capacity_of;

namespace {

std::string matrix_type(DType dtype) { return text("Matrix<", storage_type(dtype), ">"); }
std::string amx_call(DType dtype) { return text("multiply_on<", storage_type(dtype), ">(amx, "); }

bool is_on_amx(const Context& c, const Node& matmul) {
  return runs_on_amx(c.parallel.note->schedule.value(), matmul.operands[0]->dtype,
                     c.target.machine);
}

class ProductPrinter {
 public:
  ProductPrinter(Context& context, const Node& sweep, const LoopNest& loops)
      : c_(context),
        matmul_(*passes::matmul_in(sweep)),
        store_(*sweep.body.back()),
        a_(*matmul_.operands[0]),
        b_(*matmul_.operands[1]),
        loops_(loops),
        room_(capacity_of({a_.shape[0], b_.shape[1], b_.shape[0]})),
        a_steps_(steps_of(c_.program, a_)),
        b_steps_(steps_of(c_.program, b_)),
        is_on_amx_(is_on_amx(c_, matmul_)) {}

  void run() {
    const std::string left = a_steps_ ? matrix(a_, *a_steps_) : print_run_finder();
    const Steps sums = steps_of(c_.program, store_).value();
    c_.out.line("Product<", storage_type(a_.dtype), ", ", storage_type(b_.dtype), ", ",
                storage_type(matmul_.dtype), "> product{",
                join(std::vector<std::string>{
                    c_.print(a_.shape[0]), c_.print(b_.shape[1]), c_.print(b_.shape[0]), left,
                    b_steps_ ? matrix(b_, *b_steps_) : matrix_type(b_.dtype) + "{}",
                    address(store_.buffer, sums.start), c_.print(sums.row), accumulates()}),
                "};");
    b_steps_ ? print_stream() : print_decoding();
    const Expr bytes =
        is_on_amx_ ? simd::amx_scratch_bytes(room_[0], room_[1], room_[2] * itemsize(a_.dtype))
                   : simd::vector_scratch_bytes(room_[1], room_[2], itemsize(matmul_.dtype));
    // A stream that leaves some of the depth may copy its few rows to the same place.
    const std::string scratch = c_.take_scratch((1 - is_finished_) * bytes);
    if (is_on_amx_) return c_.out.line(amx_call(a_.dtype), "product, ", scratch, ");");
    c_.out.line("multiply(product, ", next_b(), ", ", scratch, ");");
  }

 private:
  std::string address(int buffer, const Expr& offset) {
    return text(c_.pointer(buffer), " + (", c_.print(offset), ")");
  }

  std::string matrix(const Node& load, const Steps& steps) {
    std::string fields = address(load.buffer, steps.start);
    for (const Expr& step : {steps.row, steps.column}) fields += ", " + c_.print(step);
    if (steps.is_blocked())
      fields +=
          text(", ", steps.block_width, ", ", c_.print(steps.block), ", ", steps.block_height);
    return text(matrix_type(load.dtype), "{", fields, "}");
  }

  std::string accumulates() {
    const Node& start = *matmul_.operands[2];
    if (!start.is(Primitive::Select)) return start.op == Op::Load ? "true" : "false";
    return join(start.operands[0]->map.conditions, " && ",
                [&](const Expr& e) { return c_.print(e) + " >= 0"; });
  }

  /// Prints what `e` is in a row's first run, and gives it in terms of that.
  Expr from_first_run(const Expr& e) {
    const Expr first = substitute(e, axes_of(a_.shape)[1], 0);
    const Expr symbol = c_.new_symbol();
    c_.out.line("const int64_t ", c_.print(symbol), " = ", c_.print(first), ";");
    return e - first + symbol;
  }

  std::string print_run_finder() {
    const Runs runs = runs_of(c_.program, a_).value();
    const auto print_body = [&] {
      Place place{from_first_run(runs.place.offset)};
      for (const Expr& condition : runs.place.conditions)
        place.conditions.push_back(from_first_run(condition));
      const std::string start = address(runs.buffer, place.offset);
      // One test of all the signs, since which of them fails cannot be predicted.
      const std::string signs =
          join(place.conditions, " | ", [&](const Expr& e) { return text("(", c_.print(e), ")"); });
      c_.out.line("#pragma GCC unroll 9");
      c_.out.line("for (int64_t j1 = 0; j1 < ", c_.print(ceil_div(a_.shape[1], runs.length)),
                  "; ++j1)");
      c_.out.line("  starts[j1] = ",
                  signs.empty() ? start : text("(", signs, ") >= 0 ? ", start, " : zeros"), ";");
    };
    c_.out.block(
        "const auto finder = [=](int64_t j0, const void* zeros, const void** __restrict starts)",
        print_body, ";");
    return text("in_runs<", storage_type(a_.dtype), ">(", runs.length, ", finder)");
  }

  /// The room for a block says whether a whole product has few rows, so that its bits do not depend
  /// on how it is cut. A user's tile has its own.
  Expr streams() const {
    if (!a_steps_) return 0;
    const bool is_written = c_.parallel.note->schedule.value().tiling == Schedule::Tiling::Written;
    return at_least(simd::kMostStreamedRows, is_written ? a_.shape[0] : room_[0]);
  }
  Expr always_streams() const { return a_steps_ ? at_least(simd::kMostStreamedRows, room_[0]) : 0; }

  void print_stream() {
    if (streams() == 0 || !may_stream(c_.program, b_, is_on_amx_)) return;
    if (b_steps_->column == 1 && b_steps_->block_width == 0) is_finished_ = always_streams();
    // How any other b lies is up to the passes, and the copy that `verify` builds must get these
    // bits.
    const bool reorders = c_.program.buffers[b_.buffer].kind == Buffer::Kind::Argument;
    if (b_steps_->block_height > 0) {
      if (reorders && matmul_.dtype == float32)
        c_.out.line("if (", c_.print(streams()), " != 0) stream_deep_blocks(product);");
      return;
    }
    // It does not pay to compile this for the ragged end of a user's taller tiles.
    const bool takes_short_columns =
        reorders && matmul_.dtype == float32 && always_streams() != 0 && b_steps_->column != 1 &&
        !proves_nonnegative(b_.shape[0] - simd::least_deep_stream(itemsize(b_.dtype)));
    c_.out.line("if (", c_.print(streams()), " != 0) stream<", reorders ? "true" : "false", ", ",
                takes_short_columns ? "true" : "false", ">(product, ", c_.take_scratch(0), ");");
  }

  void print_decoding() {
    print_decoder(c_, decoding_of(c_.program, &b_, c_.lanes()).value(), loops_);
    is_finished_ = always_streams();
    const Expr bytes =
        simd::decoded_scratch_bytes(is_finished_, room_[1], room_[2], itemsize(b_.dtype));
    c_.out.line("decode(", c_.print(streams()), " != 0, decoder, product, ", c_.take_scratch(bytes),
                ");");
  }

  std::string next_b() {
    const bool moves = b_steps_ && c_.program.buffers[b_.buffer].kind != Buffer::Kind::Local &&
                       loops_.steps(b_steps_->start);
    return moves ? address(b_.buffer, loops_.in_next_run(b_steps_->start)) : "nullptr";
  }

  Context& c_;
  const Node &matmul_, &store_, &a_, &b_;
  const LoopNest& loops_;
  /// The most rows, columns and depth.
  Shape room_;
  std::optional<Steps> a_steps_, b_steps_;
  bool is_on_amx_;
  /// 1 where a stream is sure to do the whole product.
  Expr is_finished_ = 0;
};

}  // namespace

Expr matmul_work(const Node& matmul) {
  // Reading and packing an element of b takes as long as some rows of products.
  constexpr int64_t kRowsOfOverhead = 4;
  return (capacity_of(matmul.shape[0]) + kRowsOfOverhead) *
         element_count(capacity_of(matmul.operands[1]->shape));
}

void declare_amx(Context& context) {
  const auto needs_it = [&](const Node& node) {
    return node.op == Op::Matmul && is_on_amx(context, node);
  };
  if (any_node(context.parallel.body, needs_it))
    context.out.line(context.target.machine.features.contains(kAmxModel) ? "AmxModel" : "Amx",
                     " amx;");
}

void print_matmul(Context& context, const Node& sweep, const LoopNest& loops) {
  context.out.block("", [&] { ProductPrinter(context, sweep, loops).run(); });
}

Features features_used(const std::vector<std::string>& sources, Features features) {
  const auto has = [&](const std::string& code) {
    return std::ranges::any_of(
        sources, [&](const std::string& source) { return source.find(code) != std::string::npos; });
  };
  Features unused = {std::string(kByteProducts), std::string(kBFloatProducts),
                     std::string(kAmx),          std::string(kAmxBFloat),
                     std::string(kAmxBytes),     std::string(kAmxHalf),
                     std::string(kAmxModel)};
  const auto keep = [&](std::string_view feature) { unused.erase(std::string(feature)); };
  for (const DType dtype : {int8, uint8, bfloat16, float16}) {
    if (has(matrix_type(dtype)) && dtype != float16)
      keep(dtype == bfloat16 ? kBFloatProducts : kByteProducts);
    if (!has(amx_call(dtype))) continue;
    keep(kAmx);
    keep(amx_feature_for(features, dtype).value());
  }
  std::erase_if(features, [&](const std::string& feature) { return unused.contains(feature); });
  return features;
}

}  // namespace tegula::cpu
