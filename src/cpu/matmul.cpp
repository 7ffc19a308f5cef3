#include "cpu/matmul.h"

#include <algorithm>

#include "codegen/spelling.h"
#include "passes/direction.h"
#include "passes/sweeps.h"

namespace tegula::cpu {

using namespace ir;
using passes::capacity_of;
using passes::positive;

namespace {

// The sizes here were measured on Zen 4, at 1536^3 and at 1 to 128 rows by 4096x4096.

/// The columns of the prelude's widest register tile, and its rows.
constexpr int64_t kPanel = 64;
constexpr int64_t kStrip = 6;
/// Each block of rows packs b again. Twice as many rows gained 3%, but halve the blocks to share.
constexpr int64_t kMostRows = 384;
/// With fewer rows to a block, packing takes more than a tenth of the time.
constexpr int64_t kLeastRows = 48;
/// Up to here a product waits for memory, which is read fastest in long runs.
constexpr int64_t kFewRows = 32;
/// Up to here the prelude streams a transposed b, over all of K.
constexpr int64_t kStreamedRows = 4;
/// Blocks shrink until there are about this many for the threads.
constexpr int64_t kWantedBlocks = 16;

/// The prelude's Matrix.
struct Steps {
  Expr start;
  Expr row;
  Expr column;
  int64_t block_width = 0;
  Expr block = {};
};

std::optional<Steps> steps_of(const Program& program, const Node& access) {
  const Expr offset = dot(access.map.index, program.buffers[access.buffer].strides);
  const std::vector<Expr> axes = axes_of(access.shape);
  const auto at_column = [&](const Expr& column) {
    return substitute_axes(offset, std::vector<Expr>{0, column});
  };
  const std::optional<Expr> row = slope(offset, axes[0]);
  if (!row || contains(*row, Atom::Kind::Axis)) return std::nullopt;
  // A lone column may have any step, and the prelude is fastest with 1.
  if (const std::optional<Expr> column = slope(offset, axes[1]))
    return Steps{at_column(0), *row, axes[1] == 0 ? 1 : *column};
  for (const int64_t width : {16, 32, 64}) {
    const Steps steps{at_column(0), *row, 1, width, at_column(width) - at_column(0)};
    if (offset == steps.start + axes[0] * *row + floor_div(axes[1], width) * steps.block +
                      mod(axes[1], width))
      return steps;
  }
  return std::nullopt;
}

bool reads_in_place(const Program& program, const Node& load, int operand) {
  const std::optional<Steps> steps = steps_of(program, load);
  return steps && (operand == 1 || steps->block_width == 0);
}

/// The prelude transposes far faster than a sweep does, so a computed operand is staged the way its
/// source lies. The rows of a transposed one are padded, so that they spread over the cache's sets.
void arrange(const Program& program, Buffer& staged, Value source, int /*operand*/) {
  if (!passes::is_column_major(program, source)) return;
  const int64_t per_line = 64 / itemsize(staged.dtype);
  staged.shape[0] = (2 * ceil_div(staged.shape[0], 2 * per_line) + 1) * per_line;
  staged.strides = {1, staged.shape[0]};
}

/// `multiple` times one of two counts.
Expr either(const Expr& condition, int64_t if_true, int64_t if_false, int64_t multiple) {
  return positive(choose(condition, if_true / multiple, if_false / multiple)) * multiple;
}

/// With many rows, a packed block of b takes 384 KB, which leaves room in the L2 cache for the
/// sums. With few, the next block is prefetched while this one is used, so both are small.
Shape block_of(const Shape& capacity, DType operand, bool b_is_transposed) {
  const Expr few = at_least(kFewRows, capacity[0]);
  const int64_t per_word = std::max(4 / itemsize(operand), 1) / (operand == float16 ? 2 : 1);
  const int64_t deep = 384 * per_word / (operand == float64 ? 2 : 1);
  if (!b_is_transposed) return {capacity[0], 8 * kPanel, either(few, 64 * per_word, deep, kPanel)};
  const Expr streams = at_least(kStreamedRows, capacity[0]);
  return {capacity[0], either(few, kPanel, 8 * kPanel, kPanel),
          positive(choose(few, choose(streams, 128, 4) * per_word, deep / kPanel)) * kPanel};
}

std::string matrix_type(DType dtype) { return text("Matrix<", codegen::storage_type(dtype), ">"); }

}  // namespace

Shape matmul_tile(const Shape& sizes) {
  const Expr rows = max(sizes[0], 1);
  const Expr panels = max(ceil_div(sizes[1], kPanel), 1);
  const Expr matrices = max(sizes[3], 1);
  const Expr row_blocks =
      max(ceil_div(rows, kMostRows),
          min(max(floor_div(rows, kLeastRows), 1), ceil_div(kWantedBlocks, panels * matrices)));
  const Expr most_panels = choose(at_least(kFewRows, rows), 8, 4);
  const Expr shares = choose(at_least(kFewRows, rows), kWantedBlocks / 2, kWantedBlocks);
  return {kStrip * positive(ceil_div(rows, kStrip * row_blocks)),
          kPanel * positive(min(floor_div(panels * row_blocks * matrices, shares), most_panels))};
}

passes::MatmulRules matmul_rules() { return {block_of, reads_in_place, arrange}; }

Expr matmul_scratch_bytes(const Node& matmul) {
  const Shape b = capacity_of(matmul.operands[1]->shape);
  return ceil_div((b[0] + 64) * (b[1] + 112) * itemsize(matmul.dtype), 64) * 64;
}

Expr matmul_work(const Node& matmul) {
  // Reading and packing an element of b takes as long as some rows of products.
  constexpr int64_t kRowsOfOverhead = 4;
  return (capacity_of(matmul.shape[0]) + kRowsOfOverhead) *
         element_count(capacity_of(matmul.operands[1]->shape));
}

void print_matmul(codegen::KernelWriter& writer, const Node& sweep, const LoopNest& loops,
                  const std::string& scratch) {
  const Node& matmul = *passes::matmul_in(sweep);
  const auto address = [&](const Node& access, const Expr& offset) {
    return text(writer.pointer(access.buffer), " + (", writer.print(offset), ")");
  };
  const auto matrix = [&](const Node& load) {
    const Steps steps = steps_of(writer.program, load).value();
    std::string fields = address(load, steps.start);
    for (const Expr& step : {steps.row, steps.column}) fields += ", " + writer.print(step);
    if (steps.block_width > 0)
      fields += text(", ", steps.block_width, ", ", writer.print(steps.block));
    return text(matrix_type(load.dtype), "{", fields, "}");
  };
  const Node& b = *matmul.operands[1];
  const Node& store = *sweep.body.back();
  const Steps sums = steps_of(writer.program, store).value();
  const Expr b_start = steps_of(writer.program, b).value().start;
  const bool b_moves =
      writer.program.buffers[b.buffer].kind != Buffer::Kind::Local && loops.steps(b_start);
  // How any other b lies is up to the passes, and the copy that `verify` builds must get these
  // bits.
  const bool reorders = writer.program.buffers[b.buffer].kind == Buffer::Kind::Argument;
  writer.out.line(
      reorders ? "multiply<true>(" : "multiply(",
      join(std::vector<std::string>{
          writer.print(matmul.shape[0]), writer.print(matmul.shape[1]), writer.print(b.shape[0]),
          matrix(*matmul.operands[0]), matrix(b), address(store, sums.start),
          writer.print(sums.row), matmul.operands[2]->op == Op::Load ? "true" : "false",
          b_moves ? address(b, loops.in_next_run(b_start)) : "nullptr", scratch}),
      ");");
}

Features features_used(const std::vector<std::string>& sources, Features features) {
  const auto multiplies = [&](DType dtype) {
    return std::ranges::any_of(sources, [&](const std::string& source) {
      return source.find(matrix_type(dtype)) != std::string::npos;
    });
  };
  if (!multiplies(int8) && !multiplies(uint8)) features.erase(std::string(kByteProducts));
  if (!multiplies(bfloat16)) features.erase(std::string(kBFloatProducts));
  return features;
}

}  // namespace tegula::cpu
