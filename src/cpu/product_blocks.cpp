#include "cpu/product_blocks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/decoding.h"
#include "cpu/isa.h"
#include "cpu/prelude/sizes.h"
#include "cpu/product_operands.h"
#include "passes/direction.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace ir;
using passes::Machine;
using passes::positive;
using simd::kFewRows;
using simd::kMostStreamedRows;

namespace {

// The sizes for the vector units were measured on Zen 4 and Zen 5, at 1536^3 and at 1 to 128 rows
// by 4096x4096. Those for AMX follow from its caches and rates, and have not been measured.

constexpr int64_t kPanel = simd::kWidestPanel;

struct RowBlocks {
  int64_t multiple;
  /// Each block of rows packs b again. With fewer than `least`, that takes over a tenth of the
  /// time.
  int64_t least, most;
};
constexpr RowBlocks kOnVectors = {simd::kTileRows, 48, 768}, kOnAmx = {simd::kAmxBlock, 256, 512};

/// `multiple` times one of two counts.
Expr either(const Expr& condition, int64_t if_true, int64_t if_false, int64_t multiple) {
  return positive(choose(condition, if_true / multiple, if_false / multiple)) * multiple;
}

/// The width of a stream's tile. Each core gets as many tiles as the next, and as few as can be,
/// since memory is read fastest in long runs.
Expr streamed_half_panels(const passes::KernelFacts& kernel, int64_t cores, int64_t quarters) {
  const Expr halves = max(ceil_div(kernel.product[1], kPanel / 2), 1);
  const Expr sharers = positive(ceil_div(cores, max(kernel.product[3], 1)));
  const int64_t widest = (kernel.b_is_transposed ? 16 : 64) * quarters / 4;
  return ceil_div(halves, positive(ceil_div(halves, sharers * widest) * sharers));
}

/// The last two scale the usual height and width, in quarters.
Shape tile_of(const passes::KernelFacts& kernel, bool uses_amx, const Machine& machine,
              int64_t row_quarters, int64_t column_quarters) {
  const RowBlocks limits = uses_amx ? kOnAmx : kOnVectors;
  const int64_t cores = machine.cores;
  const Expr rows = max(kernel.product[0], 1);
  const Expr across = max(ceil_div(kernel.product[1], kPanel), 1);
  const Expr panels = across * max(kernel.product[3], 1);
  // Blocks shrink until there are about this many, so that the threads end together.
  const int64_t wanted = std::max<int64_t>(uses_amx ? 8 : 16, 2 * cores);
  const Expr needed = max(ceil_div(rows, limits.most * row_quarters / 4),
                          min(max(floor_div(rows, limits.least), 1), ceil_div(wanted, panels)));
  const Expr even = ceil_div(needed, cores) * cores;
  // Tall blocks of one panel spend too long on a. Where the rows alone give each core an equal
  // share, half as many blocks will do.
  const Expr widens = min(at_least(rows, even * std::max(3 * kPanel, limits.least)),
                          at_least(2 * wanted, panels * even));
  const Expr row_blocks = positive(choose(max(at_least(needed, 4 * cores), widens), even, needed));
  const Expr streams = at_least(kMostStreamedRows, rows);
  // With few rows a product waits for memory, which is read fastest in long runs.
  const Expr few = at_least(uses_amx ? limits.least : kFewRows, rows);
  // Each block of columns prepares a again, which for bytes takes a sum of each row. A shallow b
  // leaves room in the cache for more columns.
  const bool is_shallow = itemsize(kernel.operand) == 1 && !uses_amx &&
                          kernel.product[2].constant().value_or(INT64_MAX) <= 1024;
  const Expr most_panels =
      choose(few, 8, machine.own_cache_bytes < (2 << 20) && !is_shallow ? 2 : 4);
  const Expr shares =
      choose(is_shallow ? 1 : max(few, widens), std::max(wanted / 2, cores), wanted);
  const Expr height = limits.multiple * ceil_div(rows, limits.multiple * row_blocks);
  const Expr most = min(floor_div(panels * row_blocks, shares), most_panels);
  // Three panels do not halve.
  const Expr width = max(most, 3 * min(at_least(most, 2), equals(across, 3)));
  const Expr halves = choose(streams, streamed_half_panels(kernel, cores, column_quarters),
                             2 * positive(floor_div(width * column_quarters, 4)));
  return {positive(choose(streams, kMostStreamedRows, height)), kPanel / 2 * positive(halves)};
}

/// Of operand 0 or 1, if the routines can read it where it lies.
std::optional<Steps> steps_in_place(const Program& program, const Node& source, int operand,
                                    bool is_on_amx) {
  const std::optional<Steps> steps = steps_of(program, source);
  if (!steps || (operand == 0 && steps->is_blocked())) return std::nullopt;
  return is_on_amx && steps->block_height > 0 ? std::nullopt : steps;
}

bool lies_by_columns(const Program& program, Value matrix) {
  const std::optional<Steps> steps = steps_of(program, *matrix);
  return (steps && steps->block_height > 0) || passes::is_column_major(program, matrix);
}

class BlockCutter {
 public:
  BlockCutter(const Program& program, Shape capacity, DType operand, bool is_on_amx,
              const Machine& machine)
      : program_(program),
        capacity_(std::move(capacity)),
        size_(itemsize(operand)),
        is_on_amx_(is_on_amx),
        machine_(machine),
        per_word_(std::max(4 / size_, 1) / (operand == float16 && !is_on_amx ? 2 : 1)),
        streams_(at_least(kMostStreamedRows, capacity_[0])),
        few_(at_least(is_on_amx ? kOnAmx.least : kFewRows, capacity_[0])) {}

  Shape block_of(Value a, Value b) const {
    if (const std::optional<Decoding> decoding = decoding_of(program_, b, machine_.lanes))
      return decoded_block(*decoding);
    if (const std::optional<Runs> runs =
            steps_of(program_, *a) ? std::nullopt : runs_of(program_, *a))
      return block_of_runs(runs->length);
    const std::optional<Steps> steps = steps_in_place(program_, *b, 1, is_on_amx_);
    const Expr streams =
        steps && steps->block_width == 0 && may_stream(program_, *b, is_on_amx_) ? streams_ : 0;
    if (lies_by_columns(program_, b)) {
      // AMX reads these weights in place. Vectors prefetch the next block while they use this one.
      const int64_t few_columns = is_on_amx_ && steps ? 8 * kPanel : kPanel;
      const int64_t few_depth = is_on_amx_ ? 4096 / size_ : 256 * per_word_;
      // A stream is faster the longer its runs are.
      return {capacity_[0], either(few_ - streams, few_columns, 8 * kPanel, kPanel),
              positive(choose(streams, 128 * per_word_,
                              choose(few_, few_depth / kPanel, deep() / kPanel))) *
                  kPanel};
    }
    const Expr along_rows = steps && steps->column == 1 ? streams : 0;
    const Expr shallow = is_on_amx_ ? at_least(kFewRows, capacity_[0]) : few_;
    return {
        capacity_[0], either(along_rows, 32 * kPanel, 8 * kPanel, kPanel),
        positive(choose(along_rows, 256, choose(shallow, per_word_, deep() / kPanel))) * kPanel};
  }

 private:
  /// For many rows. On vectors, a block of b then takes a quarter of the L2 cache, which leaves
  /// room for the sums and the next block. On AMX, a strip of a takes 32 KB of the L1 cache.
  int64_t deep() const {
    if (is_on_amx_) return 1024 / size_;
    const int64_t words = machine_.own_cache_bytes < (1 << 20) ? 256 : 512;
    return words * per_word_ / (size_ == 8 ? 2 : 1);
  }

  /// What is written out stays in the L2 cache: the weights for many rows, or transposed codes.
  Shape decoded_block(const Decoding& decoding) const {
    constexpr int64_t kMultiple = 256;
    const int64_t written = std::max(deep() / kMultiple, int64_t{1}) * kMultiple;
    if (decoding.across) {
      // Four lines of each row of codes.
      const int64_t narrow =
          4 * simd::kLineBytes / itemsize(decoding.codes->dtype) * decoding.across->column_packing;
      return {capacity_[0],
              either(streams_, std::clamp(narrow, kPanel, 4 * kPanel), 4 * kPanel, kPanel),
              either(streams_, 512, written, kMultiple)};
    }
    return {capacity_[0], either(streams_, 8 * kPanel, kPanel, kPanel),
            either(streams_, 16384, written, kMultiple)};
  }

  /// Whole runs, which AMX must take 32 elements at a time.
  Shape block_of_runs(int64_t length) const {
    const int64_t unit = is_on_amx_ ? std::lcm(length, simd::kAmxBlock) : length;
    const int64_t units = (capacity_[2].constant().value_or(deep()) + unit - 1) / unit;
    const int64_t most =
        std::max(std::min(deep() * 5 / 4, length * simd::kMostRuns) / unit, int64_t{1});
    const int64_t cuts = std::max((units + most - 1) / most, int64_t{1});
    const int64_t depth = std::max((units + cuts - 1) / cuts, int64_t{1}) * unit;
    return {capacity_[0], kPanel * std::clamp(4 * deep() / depth, int64_t{1}, int64_t{8}), depth};
  }

  const Program& program_;
  Shape capacity_;
  int size_;
  bool is_on_amx_;
  const Machine& machine_;
  int64_t per_word_;
  Expr streams_, few_;
};

/// The prelude transposes far faster than a sweep does, so a computed operand is staged the way its
/// source lies.
void arrange(const Program& program, Buffer& staged, Value source, int /*operand*/) {
  if (!lies_by_columns(program, source)) return;
  const int size = itemsize(staged.dtype);
  staged.shape[0] = floor_div(simd::pitch_bytes(staged.shape[0] * size), size);
  staged.strides = {1, staged.shape[0]};
}

}  // namespace

bool is_faster_on_amx(const Shape& sizes, DType operand, const Machine& machine) {
  if (!amx_feature_for(machine.features, operand)) return false;
  const auto size = [&](size_t dim) {
    constexpr int64_t kLarge = 256;
    return static_cast<double>(
        upper_bound(sizes[dim]).value_or(kLarge).constant().value_or(kLarge));
  };
  const double rows = size(0);
  if (rows <= kMostStreamedRows) return false;
  // In cycles of a Sapphire Rapids core, for 16 columns and one line of the depth. Both pack b.
  constexpr double kTileProduct = 16, kBlockOverhead = 150;
  const double per_line = static_cast<double>(simd::kLineBytes) / itemsize(operand);
  const double on_amx = std::ceil(rows / simd::kAmxRows) *
                        (kTileProduct * std::ceil(size(2) / per_line) + kBlockOverhead / 2);
  const double products_per_cycle = itemsize(operand) == 1 ? 8 : 2;
  return on_amx < rows * size(2) / products_per_cycle;
}

bool runs_on_amx(const Schedule& schedule, DType operand, const Machine& machine) {
  return schedule.uses_amx && amx_feature_for(machine.features, operand);
}

bool may_stream(const Program& program, const Node& b, bool is_on_amx) {
  return !is_on_amx || !is_float(b.dtype) ||
         program.buffers[b.buffer].kind == Buffer::Kind::Argument;
}

std::vector<Shape> product_tiles(const passes::KernelFacts& kernel, bool uses_amx,
                                 const Machine& machine) {
  std::vector<Shape> tiles;
  for (const auto& [rows, columns] : {std::pair(4, 4), {8, 4}, {4, 2}, {2, 8}})
    tiles.push_back(tile_of(kernel, uses_amx, machine, rows, columns));
  return tiles;
}

passes::MatmulRules matmul_rules(const Schedule& schedule, const Machine& machine) {
  return {[&](const Program& program, const Shape& capacity, Value a, Value b) {
            return BlockCutter(program, capacity, a->dtype,
                               runs_on_amx(schedule, a->dtype, machine), machine)
                .block_of(a, b);
          },
          [&](const Program& program, Value source, int operand) {
            if (steps_of(program, *source)) {
              const bool is_on_amx = runs_on_amx(schedule, source->dtype, machine);
              return steps_in_place(program, *source, operand, is_on_amx).has_value();
            }
            if (operand == 1) return decoding_of(program, source, machine.lanes).has_value();
            const std::optional<Runs> runs = runs_of(program, *source);
            return runs && proves_nonnegative(runs->length * simd::kMostRuns -
                                              passes::capacity_of(source->shape[1]));
          },
          arrange, true, true};
}

}  // namespace tegula::cpu
