#include "cpu/decoder_printer.h"

#include <algorithm>

#include "codegen/spelling.h"
#include "cpu/decoded_round.h"
#include "cpu/isa.h"
#include "cpu/node_printer.h"
#include "cpu/prelude/sizes.h"
#include "passes/direction.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace ir;

namespace {

/// Sees through the `min` of a last block.
bool is_multiple(const Expr& e, int64_t divisor) {
  const auto is_whole = [&](const AtomRef& atom) {
    return (atom->kind == Atom::Kind::Min || atom->kind == Atom::Kind::Max) &&
           is_multiple(atom->operands[0], divisor) && is_multiple(atom->operands[1], divisor);
  };
  return e.constant_term() % divisor == 0 && std::ranges::all_of(e.terms(), [&](const Term& term) {
           return term.coefficient % divisor == 0 || std::ranges::any_of(term.factors, is_whole);
         });
}

class DecoderPrinter {
 public:
  DecoderPrinter(Context& context, Decoding decoding, const LoopNest& loops)
      : c_(context),
        loops_(loops),
        source_(decoding.codes->buffer),
        decoding_(std::move(decoding)),
        builder_(context.program.fork().empty_copy()),
        depth_(decoding_.codes->shape[0]),
        column_(builder_.program().add_counter(decoding_.codes->shape[1])) {}

  void run() {
    const auto locals = c_.locals;
    if (decoding_.across) transpose_codes(*decoding_.across);
    const bool has_pairs = decoding_.nodes.back()->dtype == bfloat16 &&
                           c_.target.machine.features.contains(kBFloatProducts);
    const std::optional<Group> paired = has_pairs ? group_of(true) : std::nullopt;
    const Group group = paired ? *paired : group_of(false).value();
    print_group(group);
    print_tail(group.length);
    const std::string form = paired ? text("InPairs<", join(group.round.order), ">")
                                    : text("InPhases<", decoding_.phases, ">");
    c_.out.line("const auto decoder = decoder_of<", form, ", ", group.round.results.size(), ", ",
                group.rounds, ">(group, tail);");
    c_.locals = locals;
  }

 private:
  /// Copies them to scratch memory, and has all that follows read them there.
  void transpose_codes(const Decoding::Across& across) {
    const Node& codes = *decoding_.codes;
    const std::vector<Expr> axes = axes_of(codes.shape);
    const auto in_elements = [&](const Shape& shape) {
      return Shape{ceil_div(shape[1], across.column_packing),
                   ceil_div(shape[0], across.depth_packing)};
    };
    Shape room = in_elements(passes::capacity_of(codes.shape));
    const int size = itemsize(codes.dtype);
    room[1] = floor_div(simd::pitch_bytes(room[1] * size), size);
    const int copy = builder_.program().add_buffer(Buffer::Kind::Local, codes.dtype, room);
    const std::string type = codegen::storage_type(codes.dtype);
    c_.out.line(type, "* const codes = reinterpret_cast<", type, "*>(",
                c_.take_scratch(element_count(room) * size), ");");
    c_.out.line("copy_transposed(codes, ", c_.print(room[1]), ", ", c_.pointer(codes.buffer),
                " + (", c_.print(across.start), "), ", c_.print(across.step), ", ",
                join(in_elements(codes.shape), ", ", [&](const Expr& e) { return c_.print(e); }),
                ");");
    c_.locals[copy] = "codes";
    if (loops_.steps(across.start))
      c_.out.line("const int64_t next_codes = ", c_.print(loops_.in_next_run(across.start)), ";");

    const IndexMap place{
        codes.shape,
        {floor_div(axes[1], across.column_packing), floor_div(axes[0], across.depth_packing)}};
    Block nodes;
    rewrite_block(builder_, decoding_.nodes, [&](const Node& original, Node node) {
      return nodes.emplace_back(&original == &codes ? builder_.load(copy, place)
                                                    : builder_.add(std::move(node)));
    });
    decoding_.nodes = std::move(nodes);
    decoding_.codes = builder_.load(copy, place);
  }

  /// The values behind those that `fill` gives, as the printer of sweeps takes them.
  Node sweep_of(const Shape& lanes, const std::function<std::vector<Value>()>& fill) {
    return {
        .op = Op::Sweep,
        .shape = lanes,
        .body = builder_.build_block([&] { builder_.add({.op = Op::Print, .operands = fill()}); }),
        .vector_axis = 0};
  }

  std::string parameter(const Expr& counter) {
    return counter.is_constant() ? "int64_t" : "int64_t " + c_.print(counter);
  }

  /// The columns are taken four at a time, and each fetches one that will take its place. Short
  /// columns must look further ahead to cover the memory's latency.
  void prefetch_codes(const Expr& start, int64_t length) {
    constexpr int64_t kColumnsAtOnce = 4, kDepthAhead = 2048;
    const int64_t depth = passes::capacity_of(depth_).constant().value_or(kDepthAhead);
    const int64_t ahead_by =
        kColumnsAtOnce * simd::ceil_div(kDepthAhead, std::max<int64_t>(depth, 1));
    const Node& codes = *decoding_.codes;
    const Expr offset = c_.offset_of(codes);
    const auto at = [&](const Expr& k) {
      return substitute_axes(offset, std::vector<Expr>{k, column_ + ahead_by});
    };
    const int64_t elements = (at(length) - at(0)).constant().value_or(1);
    for (int64_t ahead = 0; ahead < std::min(elements, length);
         ahead += simd::kLineBytes / itemsize(codes.dtype))
      c_.out.line("prefetch_soon(", c_.pointer(codes.buffer), ", ", c_.print(at(start) + ahead),
                  ");");
  }

  /// The columns that share a line take turns to fetch the rows of the next block, so that memory
  /// is read while this one is decoded, and not only while it is transposed.
  void prefetch_next_block(const Decoding::Across& across, const Expr& start, int64_t length) {
    if (!loops_.steps(across.start)) return;
    const int64_t rows = std::max(length / across.depth_packing, int64_t{1});
    const int64_t lines = simd::ceil_div(
        rows, simd::kLineBytes / itemsize(decoding_.codes->dtype) * across.column_packing);
    for (int64_t line = 0; line < lines; ++line) {
      const Expr row = floor_div(start, across.depth_packing) + mod(column_ * lines + line, rows);
      c_.out.line("prefetch_at(", c_.pointer(source_), ", next_codes + (",
                  c_.print(row * across.step + floor_div(column_, across.column_packing)), "));");
    }
  }

  /// One group of one column, which is one or more rounds.
  struct Group {
    int64_t length, rounds;
    Expr number, turn;
    DecodedRound round = {};
    Node sweep = {};
  };

  std::optional<Group> group_of(bool in_pairs) {
    const int64_t round = in_pairs ? kPairedRound : decoding_.round;
    const int64_t length = std::max(decoding_.group, round);
    Group group{length, length / round, builder_.program().add_counter(floor_div(depth_, length)),
                builder_.program().add_counter(length / round)};
    const VectorPlace start{column_, group.number * length + group.turn * round};
    group.sweep = sweep_of({c_.lanes()}, [&] {
      group.round = in_pairs ? add_paired_round(builder_, decoding_, start).value_or(DecodedRound())
                             : add_round(builder_, decoding_, start, c_.lanes());
      std::vector<Value> needed;
      for (const DecodedRound::Result& result : group.round.results)
        std::ranges::copy(result.operands, std::back_inserter(needed));
      return needed;
    });
    return group.round.results.empty() ? std::nullopt : std::optional(group);
  }

  std::string spelled(const DecodedRound::Result& result, NodePrinter& nodes) {
    using enum DecodedRound::Result::Kind;
    const std::string operands =
        join(result.operands, ", ", [&](ir::Value v) { return nodes.name(v); });
    if (result.kind == Value) return operands;
    if (result.kind != LookUpPairs)
      return text(result.kind == LookUp ? "look_up(" : "rounded_pairs(", operands, ")");
    const Expr offset =
        passes::offset_of(builder_.program(), {result.codes->buffer, result.codes->map});
    return text("look_up_pairs(", c_.pointer(result.codes->buffer), " + (", c_.print(offset),
                "), rounded_pairs(", operands, ", ", operands, "))");
  }

  void print_group(const Group& group) {
    const Node& sweep = group.sweep;
    Block shared, own;
    for (const Node* node : std::span(sweep.body).first(sweep.body.size() - 1)) {
      const auto follows = [&](const Expr& e) {
        return !group.turn.is_constant() && depends_on(e, group.turn);
      };
      const bool moves = std::ranges::any_of(node->map.index, follows) ||
                         std::ranges::any_of(node->map.conditions, follows) ||
                         std::ranges::find_first_of(node->operands, own) != node->operands.end();
      (moves ? own : shared).push_back(node);
    }
    const Expr lane = axes_of(sweep.shape)[0];
    const SweepBody body(builder_.program(), sweep);
    const VectorAccess access(c_.names, {lane, c_.lanes(), 0, 0});
    NodePrinter nodes(c_, sweep);
    const auto print_round = [&] {
      nodes.print(own, body, access);
      c_.out.line("return Round<", group.round.results.size(), ">{",
                  join(group.round.results, ", ",
                       [&](const auto& result) { return spelled(result, nodes); }),
                  "};");
    };
    c_.out.block(
        text("const auto group = [=](", parameter(column_), ", ", parameter(group.number),
             ") TEGULA_INLINE_LAMBDA"),
        [&] {
          c_.out.line("static constexpr int64_t ", c_.print(lane), " = 0;");
          const Expr start = group.number * group.length;
          decoding_.across ? prefetch_next_block(*decoding_.across, start, group.length)
                           : prefetch_codes(start, group.length);
          nodes.print(shared, body, access);
          c_.out.block(text("return [=](", parameter(group.turn), ") TEGULA_INLINE_LAMBDA"),
                       print_round, ";");
        },
        ";");
  }

  void print_tail(int64_t group) {
    if (is_multiple(depth_, group)) return c_.out.line("const auto tail = nullptr;");
    // No size may make the coordinate a constant.
    const Shape extent = {max(depth_, 2)};
    const Expr coordinate = axes_of(extent)[0];
    Value weight = nullptr;
    const Node sweep = sweep_of(extent, [&] {
      LaneFolder folder(builder_, extent);
      return std::vector{weight =
                             folder.widened(folder.at(decoding_.nodes, {column_, coordinate}))};
    });
    const SweepBody body(builder_.program(), sweep);
    const VectorAccess access(
        c_.names, Vector::any(coordinate, c_.lanes(), min(depth_ - coordinate, c_.lanes())));
    NodePrinter nodes(c_, sweep);
    c_.out.block(
        text("const auto tail = [=](", parameter(column_), ", int64_t ", c_.print(coordinate),
             ") __attribute__((noinline))"),
        [&] {
          nodes.print({sweep.body.begin(), sweep.body.end() - 1}, body, access);
          c_.out.line("return ", nodes.name(weight), ";");
        },
        ";");
  }

  Context& c_;
  const LoopNest& loops_;
  /// The buffer of the codes, before any copy.
  int source_;
  Decoding decoding_;
  Builder builder_;
  Expr depth_, column_;
};

}  // namespace

void print_decoder(Context& context, Decoding decoding, const LoopNest& loops) {
  DecoderPrinter(context, std::move(decoding), loops).run();
}

}  // namespace tegula::cpu
