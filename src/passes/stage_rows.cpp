#include "passes/stage_rows.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "passes/direction.h"
#include "passes/extents.h"

namespace tegula::passes {

using namespace ir;

namespace {

/// A tile as rows: its leading dims flattened, with `innermost` the one that varies fastest.
class Flattening {
 public:
  Flattening(Shape tile, std::optional<int> innermost)
      : tile_(std::move(tile)), order_(tile_.size()) {
    std::iota(order_.begin(), order_.end(), 0);
    if (innermost)
      std::rotate(order_.begin() + *innermost, order_.begin() + *innermost + 1, order_.end() - 1);
  }

  Shape matrix() const { return as_matrix(tile_); }
  Shape capacity() const { return as_matrix(capacity_of(tile_)); }

  IndexMap tile_to_matrix() const {
    const std::vector<Expr> axes = axes_of(tile_);
    return {tile_, {flatten_index(leading(axes), leading(tile_)), axes.back()}};
  }

  IndexMap matrix_to_tile() const {
    const std::vector<Expr> axes = axes_of(matrix());
    const std::vector<Expr> row = unflatten_index(axes[0], leading(tile_));
    IndexMap map{matrix(), std::vector(tile_.size(), axes[1])};
    for (size_t k = 0; k < row.size(); ++k) map.index[order_[k]] = row[k];
    return map;
  }

 private:
  std::vector<Expr> leading(const std::vector<Expr>& dims) const {
    std::vector<Expr> ordered;
    for (size_t k = 0; k + 1 < dims.size(); ++k) ordered.push_back(dims[order_[k]]);
    return ordered;
  }
  Shape as_matrix(const Shape& dims) const { return {element_count(leading(dims)), dims.back()}; }

  Shape tile_;
  std::vector<int> order_;
};

class RowStager {
 public:
  RowStager(Builder& builder, const Block& block, const std::set<int>& own,
            const Crossings& crossings, bool takes_any_matrix)
      : builder_(builder),
        block_(block),
        own_(own),
        crossings_(crossings),
        takes_any_matrix_(takes_any_matrix) {}

  void run() {
    rewrite_block(builder_, block_, [&](const Node& original, Node node) -> Value {
      if (needless_.contains(&original)) return nullptr;
      if (const auto moved = moved_.find(node.buffer); moved != moved_.end()) {
        node.buffer = moved->second.buffer;
        node.map = compose(node.map, moved->second.map);
      }
      if (node.op == Op::Scan) return stage_scan(original, std::move(node));
      return node.op == Op::Sort ? stage_sort(std::move(node)) : builder_.add(std::move(node));
    });
  }

 private:
  Program& program() const { return builder_.program(); }

  /// Whether the node loads or stores a whole tile of `shape` outside local memory.
  bool is_plain_access(const Node& node, const Shape& shape) const {
    return (node.op == Op::Load || node.op == Op::Store) && node.shape == shape &&
           node.map.conditions.empty() && !node.map.broadcasts() &&
           program().buffers[node.buffer].kind != Buffer::Kind::Local;
  }

  /// The leading dim along which all such accesses are contiguous. Where they differ, it is the one
  /// that the others are turned to.
  std::optional<int> side_by_side_dim(const Shape& shape) const {
    if (!takes_any_matrix_) return std::nullopt;
    std::set<int> dims;
    for (const Node* node : block_) {
      if (!is_plain_access(*node, shape)) continue;
      if (const std::optional<int> dim = contiguous_dim(program(), {node->buffer, node->map}))
        dims.insert(*dim);
    }
    if (dims.size() > 1) dims = {crossings_.working_dim_of(shape)};
    if (dims.empty() || *dims.begin() < 0 || *dims.begin() + 1 >= std::ssize(shape))
      return std::nullopt;
    return *dims.begin();
  }

  /// `access` as a matrix, if it is one that is contiguous along `dim`.
  std::optional<Access> as_matrix(const Node& access, const Flattening& rows, int dim) const {
    if (!is_plain_access(access, rows.tile_to_matrix().domain)) return std::nullopt;
    const Access matrix{access.buffer, compose(rows.matrix_to_tile(), access.map)};
    const Expr offset = offset_of(program(), matrix);
    const std::vector<Expr> axes = axes_of(matrix.map.domain);
    const std::optional<Expr> pitch =
        axes[1 - dim].is_constant() ? 0 : slope(offset, axes[1 - dim]);
    const bool is_regular = !axes[dim].is_constant() && slope(offset, axes[dim]) == 1 && pitch;
    return is_regular ? std::optional(matrix) : std::nullopt;
  }

  /// Materialize stores a scan and loads it back. These are that Store and that Load, and the Store
  /// of what is loaded, if it comes next and is the only use.
  std::span<const Value> copy_of_result(const Node& scan) const {
    const auto next = std::ranges::find(block_, &scan) + 1;
    if (block_.end() - next < 3) return {};
    const Node& kept = *next[0];
    const Node& load = *next[1];
    const auto is_other_use = [&](const Node* node) {
      return (node->buffer == kept.buffer && node != &kept && node != &load) ||
             (node != next[2] && std::ranges::count(node->operands, &load) > 0);
    };
    const bool is_copy = kept.op == Op::Store && load.op == Op::Load &&
                         load.buffer == kept.buffer && load.map == kept.map &&
                         next[2]->op == Op::Store && next[2]->operands == std::vector{&load};
    if (!is_copy || std::ranges::any_of(block_, is_other_use)) return {};
    return {next, 3};
  }

  /// Drops the Store that materialize made of `scan`, whose result is at `place` anyway.
  void read_where_it_is(const Node& scan, const Access& place) {
    const Node* kept = *(std::ranges::find(block_, &scan) + 1);
    if (kept->op != Op::Store || kept->operands != std::vector{&scan} ||
        !kept->map.is_identity_of(scan.shape) || !own_.contains(kept->buffer))
      return;
    needless_.insert(kept);
    moved_.emplace(kept->buffer, place);
  }

  Value stage_scan(const Node& original, Node scan) {
    const std::optional<int> across = side_by_side_dim(scan.shape);
    const Flattening rows(scan.shape, across);
    std::optional<Access> source;
    std::optional<Access> result;
    if (takes_any_matrix_) {
      const int dim = across ? 0 : 1;
      source = as_matrix(*scan.operands[0], rows, dim);
      const std::span<const Value> copy = copy_of_result(original);
      if (!copy.empty()) result = as_matrix(*copy.back(), rows, dim);
      if (result) needless_.insert(copy.begin(), copy.end());
    }
    const auto alias_class = [&](const Access& a) {
      return program().buffers[a.buffer].alias_class;
    };
    if (source && result && alias_class(*source) == alias_class(*result)) source.reset();

    Access local{-1, IndexMap::identity(rows.matrix())};
    if (!source || !result) {
      Shape capacity = rows.capacity();
      if (across) {
        std::swap(capacity[0], capacity[1]);
        std::swap(local.map.index[0], local.map.index[1]);
      }
      local.buffer = program().add_buffer(Buffer::Kind::Local, scan.dtype, capacity);
    }
    // Filling in the operand's own shape lets that join the sweep which computes it.
    const IndexMap staged = compose(rows.tile_to_matrix(), local.map);
    if (!source) builder_.store(local.buffer, staged, scan.operands[0]);
    add_routine(std::move(scan), source.value_or(local), result.value_or(local));
    if (result) return nullptr;
    if (takes_any_matrix_) read_where_it_is(original, {local.buffer, staged});
    return builder_.load(local.buffer, staged);
  }

  /// A copy of `tile` in local memory that is contiguous along `dim`. It is written over another
  /// domain than it is read, so in a sweep of its own, and a copy from it only transposes.
  Value stored_as_it_lies(Value tile, int dim) {
    std::vector<int> order(tile->shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin() + dim, order.begin() + dim + 1, order.end());
    const Value turned = builder_.reindex(tile, IndexMap::permutation(tile->shape, order));
    const int buffer =
        program().add_buffer(Buffer::Kind::Local, tile->dtype, capacity_of(turned->shape));
    builder_.store(buffer, IndexMap::identity(turned->shape), turned);
    IndexMap place = IndexMap::identity(tile->shape);
    std::rotate(place.index.begin() + dim, place.index.begin() + dim + 1, place.index.end());
    return builder_.load(buffer, place);
  }

  Value stage_sort(Node sort) {
    const Flattening rows(sort.operands[0]->shape, std::nullopt);
    const Flattening kept(sort.shape, std::nullopt);
    const Shape capacity = rows.capacity();
    const Access result{program().add_buffer(Buffer::Kind::Local, sort.dtype, capacity),
                        IndexMap::identity(kept.matrix())};
    Access keys{program().add_buffer(Buffer::Kind::Local, uint64,
                                     {sort.dtype == int64 ? 3 : 1, capacity[0], capacity[1]}),
                IndexMap::identity(rows.matrix())};
    keys.map.index.insert(keys.map.index.begin(), 0);
    Value tile = sort.operands[0];
    if (const std::optional<int> across = side_by_side_dim(tile->shape))
      tile = stored_as_it_lies(tile, *across);
    builder_.store(keys.buffer, compose(rows.tile_to_matrix(), keys.map), tile);
    add_routine(std::move(sort), keys, result);
    return builder_.load(result.buffer, kept.tile_to_matrix());
  }

  void add_routine(Node routine, const Access& source, const Access& result) {
    routine.shape = result.map.domain;
    routine.operands = {builder_.load(source.buffer, source.map)};
    builder_.store(result.buffer, result.map, builder_.add(std::move(routine)));
  }

  Builder& builder_;
  const Block& block_;
  const std::set<int>& own_;
  const Crossings& crossings_;
  bool takes_any_matrix_;
  /// The copies of results that a routine writes in their places itself.
  std::set<const Node*> needless_;
  /// By the buffer of such a copy, where its loads go.
  std::map<int, Access> moved_;
};

}  // namespace

void stage_rows(Builder& builder, const Block& block, const std::set<int>& own,
                const Crossings& crossings, bool takes_any_matrix) {
  RowStager(builder, block, own, crossings, takes_any_matrix).run();
}

}  // namespace tegula::passes
