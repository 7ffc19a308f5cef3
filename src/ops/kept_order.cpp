// Each value is given the strides that it would have in a library that stores every result, by
// PyTorch's rules where it has them. Only their order matters in the end.
#include "ops/kept_order.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "ops/output_copies.h"
#include "support/fail.h"

namespace tegula::ops {
namespace {

using ir::Buffer;
using ir::DimOrder;
using ir::Expr;
using ir::IndexMap;
using ir::Node;
using ir::Op;
using Point = std::vector<int64_t>;

struct Placement {
  /// 0 along a dim that is broadcast, and so has no place of its own.
  Point strides;
  /// Set after a reshape that no strides can express. `strides` are then those of a contiguous
  /// copy, and `map` still leads to the elements, for a later reshape that splits the dims again.
  const Placement* source = nullptr;
  IndexMap map = {};

  bool says_nothing() const { return std::ranges::count(strides, 0) == std::ssize(strides); }
};

using Operands = std::vector<const Placement*>;

/// Whether dim `a` lies inside `b`, by the first operand that can tell.
std::optional<bool> lies_inside(const Operands& operands, int a, int b) {
  for (const Placement* operand : operands) {
    const Point& strides = operand->strides;
    if (strides[a] != 0 && strides[b] != 0 && strides[a] != strides[b])
      return strides[a] < strides[b];
  }
  return std::nullopt;
}

/// An insertion sort from the innermost dim, which leaves dims where they are unless an operand
/// says otherwise. The relation is not transitive, so no library sort would do.
DimOrder common_order(const Operands& operands) {
  DimOrder order(operands[0]->strides.size());
  std::iota(order.begin(), order.end(), 0);
  for (auto first = std::ssize(order) - 2; first >= 0; --first) {
    for (auto moving = first, other = first + 1; other < std::ssize(order); ++other) {
      const std::optional<bool> is_inside = lies_inside(operands, order[moving], order[other]);
      if (!is_inside) continue;
      if (!*is_inside) break;
      std::swap(order[std::exchange(moving, other)], order[other]);
    }
  }
  return order;
}

/// Also stands for a size that comes from tensor data.
constexpr int64_t kLeastSize = 2;

/// With no size under kLeastSize, so that a batch of one gives the order of any batch.
std::vector<int64_t> typical_symbols(const ir::Signature& signature, std::vector<int64_t> symbols) {
  for (const ir::Signature::Array& array : signature.arrays) {
    for (int64_t& size : std::span(symbols).subspan(array.first_symbol, array.strides.size()))
      size = std::max(size, kLeastSize);
  }
  for (const auto& [symbol, value] : signature.definitions)
    symbols[symbol] = ir::evaluate(value, symbols.data());
  return symbols;
}

class Follower {
 public:
  Follower(const ir::Traced& traced, const ir::Arguments& arguments)
      : program_(traced.program),
        call_symbols_(program_.symbol_count, kLeastSize),
        buffers_(program_.buffers.size()) {
    ensure(traced.signature.bind(arguments, call_symbols_.data()),
           "a program rejects the call it was traced on");
    symbols_ = typical_symbols(traced.signature, call_symbols_);
    for (size_t id = 0; id < buffers_.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      if (!buffer.order.empty()) buffers_[id] = keep({dense_strides(buffer.shape, buffer.order)});
    }
  }

  /// `strides` only rank the dims, since the sizes here are not the call's.
  void place_argument(int id, const Point& strides) {
    const Placement given{strides};
    buffers_[id] = combined(program_.buffers[id].shape, {&given});
  }

  /// Regions are passed over: what only they write stays contiguous.
  void follow(const Node& node) {
    if (node.is_value()) values_[&node] = placement_of(node);
    if (node.op != Op::Store || buffers_[node.buffer] != nullptr) return;
    const Placement* stored = values_.at(node.operands[0]);
    // The value may be ragged, and so fill only a corner of the buffer.
    if (node.map.index == ir::axes_of(node.shape) && !stored->says_nothing())
      buffers_[node.buffer] = stored;
  }

  DimOrder order_of(int buffer) {
    const DimOrder order = common_order({in_buffer(buffer)});
    // Dims that always have one element are no reason to be other than contiguous.
    DimOrder others = order;
    std::erase_if(others, [&](int dim) { return program_.buffers[buffer].shape[dim] == 1; });
    if (!std::ranges::is_sorted(others)) return order;
    DimOrder row_major(order.size());
    std::iota(row_major.begin(), row_major.end(), 0);
    return row_major;
  }

 private:
  const Placement* keep(Placement placement) { return &kept_.emplace_back(std::move(placement)); }

  Point sizes_of(const ir::Shape& shape) const {
    Point sizes;
    for (const Expr& size : shape)
      sizes.push_back(std::max<int64_t>(ir::evaluate(size, symbols_.data()), 1));
    return sizes;
  }

  Point dense_strides(const ir::Shape& shape, const DimOrder& order) const {
    const Point sizes = sizes_of(shape);
    Point strides(sizes.size());
    ir::fill_dense_strides(sizes, order, strides.data());
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (sizes[dim] == 1) strides[dim] = 0;
    }
    return strides;
  }

  const Placement* in_buffer(int id) {
    return buffers_[id] != nullptr ? buffers_[id]
                                   : keep({dense_strides(program_.buffers[id].shape, {})});
  }

  const Placement* placement_of(const Node& node) {
    Operands operands;
    for (const ir::Value operand : node.operands) operands.push_back(values_.at(operand));
    switch (node.op) {
      case Op::Elementwise:
      case Op::Scan:
      case Op::Sort: return combined(node.shape, operands);
      case Op::Reindex: return viewed(operands[0], node.map);
      case Op::Load:
        return operands.empty() ? viewed(in_buffer(node.buffer), node.map)
                                : gathered(*in_buffer(node.buffer), node.map, operands);
      case Op::Reduce: {
        IndexMap firsts = IndexMap::identity(node.shape);
        firsts.index.emplace_back(0);
        return combined(node.shape, {viewed(operands[0], firsts)});
      }
      case Op::Matmul: return keep({dense_strides(node.shape, {})});
      default: return keep({Point(node.shape.size())});
    }
  }

  /// Of a new dense value that is computed from the operands point by point.
  const Placement* combined(ir::Shape shape, const Operands& operands) {
    const auto ones = std::ranges::count(sizes_of(shape), 1);
    const auto is_whole = [&](const Placement* operand) {
      return std::ranges::count(operand->strides, 0) <= ones;
    };
    const auto whole = std::ranges::find_if(operands, is_whole);
    if (whole != operands.end() && (*whole)->source != nullptr) return *whole;
    Operands voters = operands;
    for (const Placement*& voter : voters) {
      if (whole != operands.end() && !is_whole(voter)) voter = without_single_dims(*voter, shape);
    }
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      const auto is_broadcast = [&](const Placement* operand) {
        return operand->strides[dim] == 0;
      };
      if (std::ranges::all_of(operands, is_broadcast)) shape[dim] = 1;
    }
    return keep({dense_strides(shape, common_order(voters))});
  }

  /// A bias of [C, 1, 1] seems to have rows of its own where the image has only one.
  const Placement* without_single_dims(const Placement& operand, const ir::Shape& shape) {
    Point strides = operand.strides;
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (ir::evaluate(shape[dim], call_symbols_.data()) == 1) strides[dim] = 0;
    }
    return keep({strides});
  }

  Point apply(const IndexMap& map, const Point& point) const {
    Point index;
    for (const Expr& e : map.index) index.push_back(ir::evaluate(e, symbols_.data(), point.data()));
    return index;
  }

  /// How far in memory `count` steps along `dim` of the map's domain lead.
  int64_t distance(const Placement& source, const IndexMap& map, size_t dim, int64_t count) const {
    // Room for indexed axes, which stay at 0.
    Point from(ir::kFirstIndexedAxis + map.index.size());
    Point to = from;
    to[dim] = count;
    const Placement* placement = &source;
    for (const IndexMap* next = &map;; placement = placement->source) {
      from = apply(*next, from);
      to = apply(*next, to);
      if (placement->source == nullptr) break;
      next = &placement->map;
    }
    uint64_t sum = 0;  // may wrap, as the sizes here are made up
    for (size_t k = 0; k < to.size(); ++k)
      sum += static_cast<uint64_t>(to[k] - from[k]) * placement->strides[k];
    return static_cast<int64_t>(std::min(sum, -sum) & INT64_MAX);
  }

  /// The first move along each dim, which may come only after a few steps, as in upsampling.
  Point steps_in(const Placement& source, const IndexMap& map) const {
    const Point sizes = sizes_of(map.domain);
    Point steps(sizes.size());
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      for (int64_t count = 1; count < sizes[dim] && steps[dim] == 0; count *= 2)
        steps[dim] = distance(source, map, dim, count);
      if (steps[dim] == 0) steps[dim] = distance(source, map, dim, sizes[dim] - 1);
    }
    return steps;
  }

  /// Whether some dim runs through several of the source's, and by uneven steps.
  bool jumps(const Placement& source, const IndexMap& map) const {
    if (source.source == nullptr && !map.divides()) return false;
    const Point sizes = sizes_of(map.domain);
    const std::vector<Expr> axes = ir::axes_of(map.domain);
    for (size_t dim = 0; dim < sizes.size(); ++dim) {
      if (sizes[dim] == 1) continue;
      int moved = 0;
      for (size_t k = 0; k < map.index.size(); ++k)
        moved += source.strides[k] != 0 && ir::depends_on(map.index[k], axes[dim]) ? 1 : 0;
      if (moved < 2 && source.source == nullptr) continue;
      const int64_t step = distance(source, map, dim, 1);
      for (const int64_t count : {sizes[dim] / 2, sizes[dim] - 1}) {
        if (distance(source, map, dim, count) / count != step) return true;
      }
    }
    return false;
  }

  const Placement* viewed(const Placement* source, const IndexMap& map) {
    if (!jumps(*source, map)) return keep({steps_in(*source, map)});
    const Placement copy{source->strides};
    return keep(
        {jumps(copy, map) ? dense_strides(map.domain, {}) : steps_in(copy, map), source, map});
  }

  /// A dim of the indices takes the place of the dim that they choose from.
  const Placement* gathered(const Placement& buffer, const IndexMap& map, const Operands& indices) {
    const Placement source{buffer.strides};
    Point chosen(indices.size());
    for (size_t k = 0; k < indices.size(); ++k)
      chosen[k] = distance(source, map, ir::kFirstIndexedAxis + k, 1);
    Placement steps{steps_in(source, map)};
    for (size_t dim = 0; dim < steps.strides.size(); ++dim) {
      if (steps.strides[dim] != 0) continue;
      const auto varying = std::ranges::find_if(
          indices, [&](const Placement* index) { return index->strides[dim] != 0; });
      steps.strides[dim] = chosen[varying == indices.end() ? 0 : varying - indices.begin()];
    }
    return keep({dense_strides(map.domain, common_order({&steps}))});
  }

  const ir::Program& program_;
  std::vector<int64_t> call_symbols_;
  std::vector<int64_t> symbols_;
  std::deque<Placement> kept_;
  /// Null until something says how the buffer lies.
  Operands buffers_;
  std::unordered_map<ir::Value, const Placement*> values_;
};

/// Strides that rank the argument's dims. Where run-time strides decide that, a call that ranks
/// them otherwise is sent to a trace of its own.
Point ranking_strides(const Buffer& buffer, const ir::ArrayView& array, ir::Signature& signature) {
  const ir::Signature::Array& expected = signature.arrays[buffer.position];
  Point strides(array.rank);
  if (std::ranges::count(expected.strides, ir::StrideClass::Dense) == array.rank) {
    ir::fill_dense_strides(Point(array.rank, 2), expected.order, strides.data());
    return strides;
  }
  std::vector<int> dims;
  for (int dim = array.rank - 1; dim >= 0; --dim) {
    if (array.shape[dim] > 1 && array.strides[dim] != 0) dims.push_back(dim);
  }
  std::ranges::stable_sort(dims, {}, [&](int dim) { return std::abs(array.strides[dim]); });
  const auto step = [&](int dim) { return ir::max(buffer.strides[dim], -buffer.strides[dim]); };
  for (size_t k = 0; k < dims.size(); ++k) {
    strides[dims[k]] = static_cast<int64_t>(k + 1) * 2 * ir::kMaxRank;
    if (k == 0) continue;
    const Expr matters = ir::at_least(ir::min(buffer.shape[dims[k]], buffer.shape[dims[k - 1]]), 2);
    signature.preferences.push_back(
        ir::choose(matters, ir::at_least(step(dims[k]), step(dims[k - 1])), 1));
  }
  // A dim of one element has been taken to lie just outside the next.
  for (int dim = array.rank - 1; dim >= 0; --dim) {
    if (array.shape[dim] == 1) strides[dim] = dim + 1 < array.rank ? strides[dim + 1] + 1 : 1;
  }
  if (array.shape[0] == 1) strides[0] = INT64_MAX;
  return strides;
}

}  // namespace

void keep_dim_orders(ir::Traced& traced, const ir::Arguments& arguments) {
  ir::Program& program = traced.program;
  Follower follower(traced, arguments);
  for (int id = 0; id < std::ssize(program.buffers); ++id) {
    const Buffer& buffer = program.buffers[id];
    if (buffer.kind != Buffer::Kind::Argument) continue;
    follower.place_argument(
        id, ranking_strides(buffer, arguments.arrays[buffer.position], traced.signature));
  }
  for (const Node* node : program.body) follower.follow(*node);

  const auto is_packed = [&](const Buffer& output) {
    return std::ranges::any_of(traced.results, [&](const ir::Result& result) {
      return result.packed_dtype != uint8 && result.position == output.position;
    });
  };
  for (int id = 0; id < std::ssize(program.buffers); ++id) {
    Buffer& buffer = program.buffers[id];
    if (buffer.kind == Buffer::Kind::Output && buffer.order.empty() && !is_packed(buffer))
      buffer.lay_out(follower.order_of(id));
  }
  program = drop_output_copies(std::move(program));
}

}  // namespace tegula::ops
