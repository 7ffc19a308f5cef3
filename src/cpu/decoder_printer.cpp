#include "cpu/decoder_printer.h"

#include <algorithm>

#include "codegen/spelling.h"
#include "cpu/decoded_round.h"
#include "cpu/node_printer.h"
#include "cpu/prelude/sizes.h"
#include "passes/direction.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace ir;

namespace {

class DecoderPrinter {
 public:
  DecoderPrinter(Context& context, Decoding decoding)
      : c_(context),
        decoding_(std::move(decoding)),
        builder_(context.program.fork().empty_copy()),
        depth_(decoding_.codes->shape[0]),
        column_(builder_.program().add_counter(decoding_.codes->shape[1])) {}

  void run() {
    const auto locals = c_.locals;
    if (decoding_.across) transpose_codes(*decoding_.across);
    const bool rounds_to_bfloat = print_group();
    print_tail();
    c_.out.line("const auto decoder = decoder_of<", decoding_.phases, ", ", decoding_.round / c_.lanes(), ", ",
                decoding_.group / decoding_.round, ", ", rounds_to_bfloat ? "true" : "false", ">(group, tail);");
    c_.locals = locals;
  }

 private:
  /// Copies them to scratch memory, and has all that follows read them there.
  void transpose_codes(const Decoding::Across& across) {
    const Node& codes = *decoding_.codes;
    const std::vector<Expr> axes = axes_of(codes.shape);
    const auto in_elements = [&](const Shape& shape) {
      return Shape{ceil_div(shape[1], across.column_packing), ceil_div(shape[0], across.depth_packing)};
    };
    Shape room = in_elements(passes::capacity_of(codes.shape));
    const int size = itemsize(codes.dtype);
    room[1] = floor_div(simd::pitch_bytes(room[1] * size), size);
    const int copy = builder_.program().add_buffer(Buffer::Kind::Local, codes.dtype, room);
    const std::string type = codegen::storage_type(codes.dtype);
    c_.out.line(type, "* const codes = reinterpret_cast<", type, "*>(", c_.take_scratch(element_count(room) * size), ");");
    c_.out.line("copy_transposed(codes, ", c_.print(room[1]), ", ", c_.pointer(codes.buffer), " + (", c_.print(across.start), "), ",
                c_.print(across.step), ", ", join(in_elements(codes.shape), ", ", [&](const Expr& e) { return c_.print(e); }), ");");
    c_.locals[copy] = "codes";

    const IndexMap place{codes.shape, {floor_div(axes[1], across.column_packing), floor_div(axes[0], across.depth_packing)}};
    Block nodes;
    rewrite_block(builder_, decoding_.nodes, [&](const Node& original, Node node) {
      return nodes.emplace_back(&original == &codes ? builder_.load(copy, place) : builder_.add(std::move(node)));
    });
    decoding_.nodes = std::move(nodes);
  }

  /// The values behind those that `fill` gives, as the printer of sweeps takes them.
  Node sweep_of(const Shape& lanes, const std::function<std::vector<Value>()>& fill) {
    return {.op = Op::Sweep, .shape = lanes,
            .body = builder_.build_block([&] { builder_.add({.op = Op::Print, .operands = fill()}); }), .vector_axis = 0};
  }

  std::string parameter(const Expr& counter) { return counter.is_constant() ? "int64_t" : "int64_t " + c_.print(counter); }

  /// The columns are taken a few at a time, and each fetches the one that will take its place.
  void prefetch_codes(const Expr& group_start) {
    constexpr int64_t kColumnsAhead = 4;
    const Node& codes = *decoding_.codes;
    const Expr offset = c_.offset_of(codes);
    const auto at = [&](const Expr& k) { return substitute_axes(offset, std::vector<Expr>{k, column_ + kColumnsAhead}); };
    const int64_t elements = (at(decoding_.group) - at(0)).constant().value_or(1);
    for (int64_t ahead = 0; ahead < std::min(elements, decoding_.group); ahead += simd::kLineBytes / itemsize(codes.dtype))
      c_.out.line("prefetch_soon(", c_.pointer(codes.buffer), ", ", c_.print(at(group_start) + ahead), ");");
  }

  bool print_group() {
    const Expr group = builder_.program().add_counter(floor_div(depth_, decoding_.group));
    const Expr turn = builder_.program().add_counter(decoding_.group / decoding_.round);
    const Expr group_start = group * decoding_.group;
    DecodedRound round;
    const Node sweep = sweep_of({c_.lanes()}, [&] {
      round = add_round(builder_, decoding_, {column_, group_start + turn * decoding_.round}, c_.target.machine);
      std::vector<Value> needed;
      for (const auto& [value, table] : round.results) {
        needed.push_back(value);
        needed.insert(needed.end(), table.begin(), table.end());
      }
      return needed;
    });

    Block shared, own;
    for (const Node* node : std::span(sweep.body).first(sweep.body.size() - 1)) {
      const auto follows = [&](const Expr& e) { return depends_on(e, turn); };
      const bool moves = std::ranges::any_of(node->map.index, follows) || std::ranges::any_of(node->map.conditions, follows) ||
                         std::ranges::find_first_of(node->operands, own) != node->operands.end();
      (moves ? own : shared).push_back(node);
    }
    const Expr lane = axes_of(sweep.shape)[0];
    const SweepBody body(builder_.program(), sweep);
    const VectorAccess access(c_.names, {lane, c_.lanes(), 0, 0});
    NodePrinter nodes(c_, sweep);
    const auto spelled = [&](const DecodedRound::Result& result) {
      if (result.table.empty()) return nodes.name(result.value);
      return text("look_up(", nodes.name(result.value), ", ", join(result.table, ", ", [&](Value v) { return nodes.name(v); }), ")");
    };
    c_.out.block(text("const auto group = [=](", parameter(column_), ", ", parameter(group), ") TEGULA_INLINE_LAMBDA"), [&] {
      c_.out.line("static constexpr int64_t ", c_.print(lane), " = 0;");
      if (!decoding_.across) prefetch_codes(group_start);
      nodes.print(shared, body, access);
      c_.out.block(text("return [=](", parameter(turn), ") TEGULA_INLINE_LAMBDA"), [&] {
        nodes.print(own, body, access);
        c_.out.line("return Round<", round.results.size(), ">{", join(round.results, ", ", spelled), "};");
      }, ";");
    }, ";");
    return round.rounds_to_bfloat;
  }

  void print_tail() {
    if (mod(depth_, decoding_.group) == 0) return c_.out.line("const auto tail = nullptr;");
    // No size may make the coordinate a constant.
    const Shape extent = {max(depth_, 2)};
    const Expr coordinate = axes_of(extent)[0];
    Value weight = nullptr;
    const Node sweep = sweep_of(extent, [&] {
      return std::vector{weight = add_vector(builder_, decoding_, {column_, coordinate}, extent)};
    });
    const SweepBody body(builder_.program(), sweep);
    const VectorAccess access(c_.names, Vector::any(coordinate, c_.lanes(), min(depth_ - coordinate, c_.lanes())));
    NodePrinter nodes(c_, sweep);
    c_.out.block(text("const auto tail = [=](", parameter(column_), ", int64_t ", c_.print(coordinate), ") __attribute__((noinline))"), [&] {
      nodes.print({sweep.body.begin(), sweep.body.end() - 1}, body, access);
      c_.out.line("return ", nodes.name(weight), ";");
    }, ";");
  }

  Context& c_;
  Decoding decoding_;
  Builder builder_;
  Expr depth_, column_;
};

}  // namespace

void print_decoder(Context& context, Decoding decoding) { DecoderPrinter(context, std::move(decoding)).run(); }

}  // namespace tegula::cpu
