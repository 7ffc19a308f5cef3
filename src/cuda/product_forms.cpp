#include "cuda/product_forms.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cuda/staging.h"
#include "cuda/thread_map.h"
#include "passes/direction.h"
#include "passes/extents.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// A part of the depth is a multiple of this, which the groups of quantised weights divide.
constexpr int64_t kDepthStep = 256;
/// A shorter depth takes a block less time than another launch would.
constexpr int64_t kShortestSplitDepth = 4 * kDepthStep;
/// For each multiprocessor. A stream only waits for memory, so it needs more than tensor cores do.
constexpr int64_t kSplitBlocks = 2, kStreamBlocks = 4;
/// Of 4-bit weights, these fill one load.
constexpr double kLongestRun = 32;
/// The bytes of each row of weights that a block reads, when it takes neighbouring columns.
constexpr double kLineBytes = 128;
/// The least that the tensor cores multiply, and the least that is worth staging.
constexpr int64_t kFewestTileRows = 32, kFewestTileColumns = 64;

int64_t power_of_two_below(double count) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(count, 1.0))));
}

}  // namespace

std::optional<std::array<Expr, 4>> as_matrices(const Program& program, const Access& access) {
  const Shape& shape = access.map.domain;
  const std::vector<Expr> axes = axes_of(shape);
  const size_t batch_rank = shape.size() - 2;
  const Expr offset = offset_of(program, access);
  std::array<Expr, 4> matrices;
  for (size_t dim = 0; dim < axes.size(); ++dim) {
    const std::optional<Expr> stride = slope(offset, axes[dim]);
    if (!stride || contains(*stride, Atom::Kind::Axis)) return std::nullopt;
    if (shape[dim] != 1) matrices[dim < batch_rank ? 1 : dim - batch_rank + 2] = *stride;
  }
  const Expr number =
      flatten_index(std::span(axes).first(batch_rank), {shape.begin(), shape.end() - 2});
  matrices[0] =
      offset - matrices[1] * number - matrices[2] * axes[batch_rank] - matrices[3] * axes.back();
  return contains(matrices[0], Atom::Kind::Axis) ? std::nullopt : std::optional(matrices);
}

bool has_few_tiles(const Node& matmul, const Expr& rows, const Sizes& sizes,
                   const Machine& machine) {
  const Shape sides = {rows, matmul.shape.back()};
  const Shape tile = matmul_tile(sides, matmul.operands[0]->dtype);
  const double tiles = sizes.count(std::span(matmul.shape).first(matmul.shape.size() - 2)) *
                       sizes.extent(ceil_div(sides[0], tile[0]) * ceil_div(sides[1], tile[1]));
  return tiles < machine.cores && sizes.of(matmul.operands[0]->shape.back()) >= kShortestSplitDepth;
}

struct ProductForms::Tile {
  std::vector<Expr> batch;
  /// Of the rows, the columns and the depth.
  std::array<Expr, 3> starts, extents;

  /// From a domain of two of those three to the matrix that has `first` and `second`.
  IndexMap window(std::array<int, 2> domain, int first, int second) const {
    IndexMap map{{extents[domain[0]], extents[domain[1]]}, batch};
    for (const int dim : {first, second}) {
      const auto position = static_cast<int>(std::ranges::find(domain, dim) - domain.begin());
      map.index.push_back(starts[dim] + (position < 2 ? axis(position, extents[dim]) : 0));
    }
    return map;
  }
};

struct ProductForms::StreamShape {
  /// Whether neighbouring threads take neighbouring parts of the depth, and not of the columns.
  bool is_along_depth;
  Order order;
  int64_t columns;
  Expr depth;
};

ProductForms::ProductForms(Builder& builder, const Product& product, const Machine& machine,
                           SizeClass size_class)
    : builder_(builder),
      product_(product),
      machine_(machine),
      size_class_(std::move(size_class)),
      sizes_(builder.program().hints),
      batch_(product.a->shape.begin(), product.a->shape.end() - 2),
      rows_(product.a->shape.rbegin()[1]),
      columns_(product.b->shape.back()),
      depth_(product.a->shape.back()) {}

Value ProductForms::rebuilt(Value operand, const IndexMap& map) {
  return Rebuilder(builder_, Rebuilder::Broadcasts::Flatten).at(operand, map);
}

Value ProductForms::multiplied(Value a, Value b) {
  Shape shape = a->shape;
  shape.back() = b->shape.back();
  builder_.set_origin(product_.origin);
  return builder_.matmul(a, b, builder_.constant(product_.sum_dtype, shape, 0),
                         product_.allows_tf32);
}

void ProductForms::finish(Value sums, const IndexMap& window) {
  builder_.set_origin(product_.origin);
  const auto load = [&](const Access& access) {
    return builder_.cast(builder_.load(access.buffer, compose(window, access.map)), sums->dtype);
  };
  if (!product_.scales.empty()) {
    Value scale = load(product_.scales[0]);
    if (product_.scales.size() > 1)
      scale = builder_.apply(Primitive::Mul, {scale, load(product_.scales[1])});
    sums = builder_.apply(Primitive::Mul, {sums, scale});
  }
  if (product_.bias) sums = builder_.apply(Primitive::Add, {sums, load(*product_.bias)});
  const int buffer = product_.result.buffer;
  builder_.store(buffer, compose(window, product_.result.map),
                 builder_.cast(sums, builder_.program().buffers[buffer].dtype));
}

void ProductForms::add_tiles(Schedule schedule, const Expr& rows, int64_t columns,
                             const Expr& depth, const std::function<Value(const Tile&)>& sums_of) {
  Program& program = builder_.program();
  const Shape& shape = product_.result.map.domain;
  const Expr parts = depth == depth_ ? 1 : max(ceil_div(depth_, depth), 1);
  schedule.splits_depth = parts != 1;
  schedule.transposes = false;
  schedule.kept_bytes = INT64_MAX;
  Node parallel{.op = Op::Parallel,
                .note = std::make_shared<KernelNote>(
                    KernelNote{"a matmul always does", {sizes_}, size_class_, schedule})};
  const auto count_to = [&](const Expr& extent) {
    parallel.shape.push_back(extent);
    return parallel.symbols.emplace_back(program.add_counter(extent));
  };
  Tile tile;
  for (const Expr& extent : batch_) tile.batch.push_back(count_to(extent));
  const Expr part = count_to(parts);
  tile.starts[2] = part * depth;
  tile.extents[2] = parts == 1 ? depth_ : min(depth, depth_ - tile.starts[2]);
  // The blocks that share weights run side by side.
  tile.starts[1] = count_to(ceil_div(columns_, columns)) * columns;
  tile.extents[1] = min(columns, columns_ - tile.starts[1]);
  tile.starts[0] =
      schedule.tiling == Schedule::Tiling::Stream ? 0 : count_to(ceil_div(rows_, rows)) * rows;
  tile.extents[0] = min(rows, rows_ - tile.starts[0]);

  IndexMap place = tile.window({0, 1}, 0, 1);
  if (parts == 1) {
    builder_.add_region(std::move(parallel), [&] { finish(sums_of(tile), place); });
    return;
  }
  Shape all = shape;
  all.insert(all.begin(), parts);
  const int partials = program.add_buffer(Buffer::Kind::Temporary, product_.sum_dtype, all);
  place.index.insert(place.index.begin(), part);
  builder_.add_region(std::move(parallel), [&] { builder_.store(partials, place, sums_of(tile)); });
  std::vector<int> parts_last(all.size());
  std::iota(parts_last.begin(), parts_last.end(), 1);
  parts_last.back() = 0;
  // With so few lanes, a thread or two total each column.
  const Order order = {2};
  finish(builder_.reduce(Primitive::Add,
                         builder_.load(partials, IndexMap::permutation(all, parts_last)), order),
         IndexMap::identity(shape));
}

ProductForms::StreamShape ProductForms::shape_stream() const {
  const Program& program = builder_.program();
  const std::vector<Access> reads = reads_behind(product_.b);
  double bytes = itemsize(product_.b->dtype);
  // How many weights of one column share an element.
  double sharing = 1;
  if (const std::optional<size_t> codes = heaviest_of(program, reads, sizes_)) {
    const Stride down = strides_of(program, reads[*codes], sizes_).rbegin()[1];
    bytes = itemsize(program.buffers[reads[*codes].buffer].dtype);
    if (down.step == 0 && down.divides()) sharing = std::min(down.run, kLongestRun);
  }
  const double columns = sizes_.count(batch_) * sizes_.extent(columns_);
  const auto blocks = static_cast<double>(kStreamBlocks * machine_.cores);
  StreamShape shape{is_column_major(program, product_.b), {}, 0, depth_};
  Order& order = shape.order;
  if (shape.is_along_depth) {
    order.run = power_of_two_below(std::min(kWidestAccessBytes * sharing / bytes, kLongestRun));
    const auto wanted = std::clamp<int64_t>(power_of_two_below(blocks * kMostThreads / columns),
                                            kWarpThreads, kMostThreads);
    order.lanes = power_of_two_for(sizes_.of(ceil_div(depth_, order.run)), wanted);
    shape.columns = kMostThreads / order.lanes;
  } else {
    order = {kWarpThreads, power_of_two_below(sharing)};
    shape.columns = power_of_two_below(kLineBytes / bytes);
  }
  const int64_t parts = power_of_two_below(blocks * static_cast<double>(shape.columns) / columns);
  const int64_t step = std::max(kDepthStep, order.lanes * order.run);
  if (parts > 1 && sizes_.of(depth_) >= std::max(kShortestSplitDepth, 2 * step))
    shape.depth = sizes_.of(ceil_div(depth_, parts * step)) * step;
  return shape;
}

void ProductForms::add_stream(int64_t rows) {
  const StreamShape shape = shape_stream();
  const Schedule schedule{.tiling = Schedule::Tiling::Stream,
                          .blocks = {shape.columns},
                          .lanes = shape.is_along_depth ? Schedule::kAlongRows : 0};
  add_tiles(schedule, rows, shape.columns, shape.depth, [&](Tile tile) {
    const int sums = builder_.program().add_buffer(Buffer::Kind::Local, product_.sum_dtype,
                                                   {rows, shape.columns});
    const IndexMap whole = IndexMap::identity({tile.extents[0], tile.extents[1]});
    const auto factor = [&](Value operand, int first, int second) {
      const Value narrow = rebuilt(operand, tile.window({1, 2}, first, second));
      builder_.set_origin(product_.origin);
      return builder_.cast(narrow, product_.sum_dtype);
    };
    const Value weights = factor(product_.b, 2, 1);
    for (int64_t row = 0; row < rows; ++row) {
      // A call with fewer rows takes its last again.
      tile.starts[0] = rows == 1 ? 0 : min(row, rows_ - 1);
      const Value terms = builder_.apply(Primitive::Mul, {factor(product_.a, 0, 2), weights});
      const Expr& columns = tile.extents[1];
      builder_.store(sums, {{columns}, {row, axis(0, columns)}},
                     builder_.reduce(Primitive::Add, terms, shape.order));
    }
    return builder_.load(sums, whole);
  });
}

void ProductForms::add_split() {
  const int64_t side = matmul_tile({rows_, columns_}, product_.a->dtype)[0].constant_term();
  const int64_t least = rows_.is_constant() ? 1 : kFewestTileRows;
  const int64_t rows = power_of_two_for(std::max(sizes_.of(rows_), least), side);
  const int64_t columns = std::max(rows, kFewestTileColumns);
  const Expr tiles = element_count(batch_) * ceil_div(rows_, rows) * ceil_div(columns_, columns);
  const Expr parts = positive(ceil_div(kSplitBlocks * machine_.cores, positive(tiles)));
  const Expr depth = positive(ceil_div(ceil_div(depth_, kDepthStep), parts)) * kDepthStep;
  add_tiles({.tiling = Schedule::Tiling::Product, .blocks = {rows, columns}}, rows, columns, depth,
            [&](const Tile& tile) {
              const Value a = rebuilt(product_.a, tile.window({0, 2}, 0, 2));
              return multiplied(a, rebuilt(product_.b, tile.window({2, 1}, 2, 1)));
            });
}

void ProductForms::add_whole() {
  const auto whole = [&](Value operand) {
    return Rebuilder(builder_, Rebuilder::Broadcasts::Keep)
        .at(operand, IndexMap::identity(operand->shape));
  };
  const Value a = whole(product_.a);
  finish(multiplied(a, whole(product_.b)), IndexMap::identity(product_.result.map.domain));
}

void ProductForms::add_library(const Access& a, const Access& b) {
  const Program& program = builder_.program();
  const auto dtype_of = [&](const Access& access) { return program.buffers[access.buffer].dtype; };
  LibraryCall call{dtype_of(a),
                   dtype_of(b),
                   dtype_of(product_.result),
                   product_.allows_tf32 && dtype_of(a) == float32,
                   {element_count(batch_), rows_, columns_, depth_},
                   {a.buffer, b.buffer, product_.result.buffer}};
  auto next = call.sizes.begin() + 4;
  for (const Access* access : {&a, &b, &product_.result})
    next = std::ranges::copy(as_matrices(program, *access).value(), next).out;
  const auto vector_at = [&](const Access& access) {
    return LibraryCall::Vector{access.buffer, as_matrices(program, access).value()[0]};
  };
  if (product_.bias) call.bias = vector_at(*product_.bias);
  for (const Access& scale : product_.scales) call.scales.push_back(vector_at(scale));

  builder_.set_origin(product_.origin);
  builder_.add_region(
      {.op = Op::When, .condition = 1, .library = std::make_shared<LibraryCall>(std::move(call))},
      [&] {
        const auto operand = [&](const Access& access, Value wide) {
          return builder_.cast(builder_.load(access.buffer, access.map), wide->dtype);
        };
        const Value left = operand(a, product_.a);
        finish(multiplied(left, operand(b, product_.b)),
               IndexMap::identity(product_.result.map.domain));
      });
}

}  // namespace tegula::cuda
