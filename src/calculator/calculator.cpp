#include "calculator/calculator.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>
#include <unordered_map>

#include "calculator/bound_map.h"
#include "calculator/matmul.h"
#include "calculator/races.h"
#include "calculator/recurrence.h"
#include "ir/message.h"
#include "support/fail.h"
#include "support/float_environment.h"

namespace tegula::calculator {
namespace {

using ir::Bits;
using ir::Buffer;
using ir::Node;
using ir::Op;
using Point = std::vector<int64_t>;

int64_t count_of(const Point& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

/// Calls `visit(point, position)` for every point of `shape` in row-major order.
template <typename Visit>
void for_each_point(const Point& shape, const Visit& visit) {
  Point point(shape.size(), 0);
  const int64_t count = count_of(shape);
  for (int64_t position = 0; position < count; ++position) {
    visit(point, position);
    for (size_t dim = shape.size(); dim > 0 && ++point[dim - 1] == shape[dim - 1]; --dim) {
      point[dim - 1] = 0;
    }
  }
}

Bits combine(const Node& node, Bits newcomer, Bits total) {
  return ir::info(node.primitive).meaning[static_cast<size_t>(node.dtype)](newcomer, total, 0);
}

/// As `combine`, for the narrow dtypes too.
Bits update(const Node& atomic, Bits newcomer, Bits old) {
  const DType wide = ir::compute_dtype(atomic.dtype);
  const auto cast = [](Bits bits, DType from, DType to) {
    return ir::cast_bits(bits, from, to, Rounding::NearestEven, false);
  };
  const auto join = ir::info(atomic.primitive).meaning[static_cast<size_t>(wide)];
  return cast(join(cast(newcomer, atomic.dtype, wide), cast(old, atomic.dtype, wide), 0), wide,
              atomic.dtype);
}

Bits fold(const Node& node, std::span<Bits> lanes, ir::Fold way) {
  for (size_t half = lanes.size() / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) {
      lanes[i] = way == ir::Fold::Halves ? combine(node, lanes[i + half], lanes[i])
                                         : combine(node, lanes[2 * i + 1], lanes[2 * i]);
    }
  }
  return lanes[0];
}

Bits reduce_lanes(const Node& node, std::span<const Bits> row, ir::Order order, ir::Fold way) {
  // Lanes beyond these would hold the identity, which changes no bit.
  const size_t count = std::min<size_t>(order.lanes, std::bit_ceil(row.size()));
  std::vector<Bits> lanes(count, ir::identity_of(node.primitive, node.dtype));
  for (size_t i = 0; i < row.size(); ++i) {
    Bits& lane = lanes[i / order.run % count];
    lane = combine(node, row[i], lane);
  }
  return fold(node, lanes, way);
}

Bits reduce(const Node& node, std::span<const Bits> row, ir::ReductionTree tree) {
  if (!node.order.is_tree()) return reduce_lanes(node, row, node.order, tree.fold);
  std::vector<Bits> chunks;
  for (size_t start = 0; start < row.size(); start += tree.chunk) {
    const size_t length = std::min<size_t>(tree.chunk, row.size() - start);
    chunks.push_back(reduce_lanes(node, row.subspan(start, length), {tree.lanes}, tree.fold));
  }
  return reduce_lanes(node, chunks, {tree.lanes}, tree.fold);
}

void print(const Node& node, const std::vector<const Elements*>& operands) {
  std::vector<ir::Shown> shown;
  for (const Elements* elements : operands) {
    const DType dtype = node.operands[shown.size()]->dtype;
    std::string bytes(elements->bits.size() * itemsize(dtype), '\0');
    for (size_t i = 0; i < elements->bits.size(); ++i)
      ir::write_element(&bytes[i * itemsize(dtype)], dtype, elements->bits[i]);
    shown.push_back({elements->shape, std::move(bytes)});
  }
  ir::deliver(ir::printer_of(node), shown);
}

void scan_row(const Node& node, std::span<const Bits> row, Bits* out) {
  const DType wide = node.dtype == float32 ? float64 : node.dtype;
  const auto join = ir::info(node.primitive).meaning[static_cast<size_t>(wide)];
  Bits total = 0;
  Bits carry = 0;
  const size_t chunk = node.order.is_tree() ? ir::kScanChunk : row.size();
  for (size_t i = 0; i < row.size(); ++i) {
    total = i % chunk == 0 ? row[i] : combine(node, row[i], total);
    Bits result = ir::cast_bits(total, node.dtype, wide, Rounding::NearestEven, false);
    if (i >= chunk) result = join(result, carry, 0);
    out[i] = ir::cast_bits(result, wide, node.dtype, Rounding::NearestEven, false);
    if ((i + 1) % chunk == 0) carry = result;
  }
}

void sort_row(const Node& node, std::span<const Bits> keys, std::span<Bits> out) {
  std::vector<Bits> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Bits position) { return keys[position]; });
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = node.dtype == int64 ? order.at(i) : keys[order.at(i)];
}

class Interpreter {
 public:
  Interpreter(const ir::Program& program, std::span<const ir::ArrayView> arrays,
              std::vector<int64_t>& symbols, ir::ReductionTree tree, Races races,
              const Observer& observer, Prints prints)
      : program_(program),
        arrays_(arrays),
        symbols_(symbols),
        tree_(tree),
        finds_races_(races == Races::Find),
        prints_(prints),
        observer_(observer) {
    ir::for_each_node(program.body, [&](const Node& node) {
      if (node.writes()) written_classes_.insert(program.buffers[node.buffer].alias_class);
    });
  }

  std::vector<Memory> run() {
    run(program_.body);
    std::vector<Memory> outputs;
    for (size_t id = 0; id < program_.buffers.size(); ++id) {
      const Buffer& buffer = program_.buffers[id];
      if (buffer.kind != Buffer::Kind::Output) continue;
      outputs.resize(std::max<size_t>(outputs.size(), buffer.position + 1));
      outputs[buffer.position] = std::move(memory(static_cast<int>(id)));
      outputs[buffer.position].order = ir::canonical_order(buffer.order);
    }
    return outputs;
  }

 private:
  using Operands = std::vector<const Elements*>;
  /// By address, since arguments may overlap.
  using Histories = std::unordered_map<const char*, RaceFinder::History>;

  int64_t evaluate(const ir::Expr& e, const Point& point = {}) const {
    return ir::evaluate(e, symbols_.data(), point.data());
  }

  Point evaluate_all(const std::vector<ir::Expr>& list) const {
    Point values;
    for (const ir::Expr& e : list) values.push_back(evaluate(e));
    return values;
  }

  BoundMap map_of(const Node& node) const { return {node.map, symbols_.data()}; }

  Memory& memory(int id) {
    const auto [entry, is_new] = memories_.try_emplace(id);
    Memory& memory = entry->second;
    const Point shape = evaluate_all(program_.buffers[id].shape);
    // A buffer that is made in a loop may have another shape in each iteration.
    if (is_new || shape != memory.shape) {
      memory.dtype = program_.buffers[id].dtype;
      memory.shape = shape;
      memory.written.assign(count_of(memory.shape), false);
      memory.bytes.resize(memory.written.size() * itemsize(memory.dtype));
    }
    return memory;
  }

  /// Calls `visit(address, position)` for each element that a Load or a write touches.
  template <typename Visit>
  void access(const Node& node, const Operands& operands, const Visit& visit) {
    const Buffer& buffer = program_.buffers[node.buffer];
    const Point shape = evaluate_all(buffer.shape);
    const Point strides = evaluate_all(buffer.strides);
    Memory* own = buffer.kind == Buffer::Kind::Argument ? nullptr : &memory(node.buffer);
    char* data =
        own != nullptr ? own->bytes.data() : static_cast<char*>(arrays_[buffer.position].data);
    const bool can_race = races_.is_watching() && written_classes_.contains(buffer.alias_class);
    Histories* histories = can_race ? &histories_[buffer.alias_class] : nullptr;
    const auto indices = std::span(operands).last(node.indices().size());
    Point with_indices(indices.empty() ? 0 : ir::kFirstIndexedAxis + indices.size());
    std::set<int64_t> seen;
    const BoundMap map = map_of(node);
    for_each_point(evaluate_all(node.shape), [&](const Point& plain, int64_t position) {
      if (!indices.empty()) std::ranges::copy(plain, with_indices.begin());
      for (size_t k = 0; k < indices.size(); ++k)
        with_indices[ir::kFirstIndexedAxis + k] = static_cast<int64_t>(indices[k]->bits[position]);
      const Point& point = indices.empty() ? plain : with_indices;
      if (!map.has_source(point.data())) return;
      const int64_t offset = map.offset_of(point.data(), shape, strides);
      char* address = data + offset * itemsize(node.dtype);
      const auto index = [&] {
        return text(
            "[", join(node.map.index, ", ", [&](const ir::Expr& e) { return evaluate(e, point); }),
            "]");
      };
      if (node.is_promise && node.writes() && !seen.insert(offset).second)
        fail(ErrorKind::Value,
             node.origin->describe(text(
                 "unique=True promises no duplicates, but two indices name element ", index())));
      if (histories != nullptr) {
        if (const Node* earlier = races_.touch((*histories)[address], node))
          fail(ErrorKind::Value, RaceFinder::describe(node, *earlier, index()));
      }
      if (own != nullptr && node.op == Op::Store) own->written[offset] = true;
      if (own != nullptr && !own->written[offset]) {
        const Node* maker = makers_[node.buffer];
        fail(ErrorKind::Value, node.origin->describe(describe_unwritten(index())),
             maker != nullptr ? maker->origin->also() : "");
      }
      visit(address, position);
    });
  }

  Elements compute(const Node& node, const Operands& operands) {
    Elements result{evaluate_all(node.shape), {}};
    std::vector<Bits>& out = result.bits;
    out.resize(count_of(result.shape), node.bits);
    switch (node.op) {
      case Op::Index:
        for_each_point(result.shape, [&, map = map_of(node)](const Point& point, int64_t position) {
          out[position] = map.index[0].at(point.data());
        });
        break;
      case Op::Mask:
        for_each_point(result.shape, [&, map = map_of(node)](const Point& point, int64_t position) {
          out[position] = map.has_source(point.data()) ? 1 : 0;
        });
        break;
      case Op::Elementwise: {
        const auto operand = [&](size_t k, size_t i) {
          return k < operands.size() ? operands[k]->bits[i] : 0;
        };
        for (size_t i = 0; i < out.size(); ++i) {
          out[i] = ir::evaluate_element(node, operand(0, i), operand(1, i), operand(2, i));
        }
        break;
      }
      case Op::Reindex: {
        const Elements& source = *operands[0];
        const Point strides = evaluate_all(ir::contiguous_strides(node.operands[0]->shape));
        for_each_point(result.shape, [&, map = map_of(node)](const Point& point, int64_t position) {
          if (!map.has_source(point.data())) return;
          out[position] = source.bits[map.offset_of(point.data(), source.shape, strides)];
        });
        break;
      }
      case Op::Reduce: {
        if (node.recurs()) break;
        const int64_t length = operands[0]->shape.back();
        for (size_t row = 0; row < out.size(); ++row) {
          out[row] =
              reduce(node, std::span(operands[0]->bits).subspan(row * length, length), tree_);
        }
        break;
      }
      case Op::Scan:
      case Op::Sort:
        if (node.recurs()) break;
        for (size_t row = 0; row * result.shape.back() < out.size(); ++row) {
          const int64_t length = operands[0]->shape.back();
          const auto from = std::span(operands[0]->bits).subspan(row * length, length);
          const auto to = std::span(out).subspan(row * result.shape.back(), result.shape.back());
          node.op == Op::Scan ? scan_row(node, from, to.data()) : sort_row(node, from, to);
        }
        break;
      case Op::Matmul: out = multiply(node, operands); break;
      case Op::Load:
        access(node, operands, [&](const char* address, int64_t position) {
          out[position] = ir::read_element(address, node.dtype);
        });
        break;
      default: break;
    }
    if (node.recurs()) out = recur(node, operands);
    if (observer_) observer_(node, operands, result, symbols_.data());
    return result;
  }

  void accumulate(const Node& node, const Operands& operands) {
    Memory& totals = memory(node.buffer);
    const int size = itemsize(node.dtype);
    const int64_t count = node.order.lanes;
    const Elements& rows = *operands[0];
    std::vector<Bits> lanes(totals.written.size() * count,
                            ir::identity_of(node.primitive, node.dtype));
    totals.written.assign(totals.written.size(), true);
    access(node, operands, [&](const char* address, int64_t position) {
      const int64_t row = position / (std::ssize(rows.bits) / rows.shape[0]);
      Bits& lane = lanes[(address - totals.bytes.data()) / size * count + row % count];
      lane = combine(node, rows.bits[position], lane);
    });
    for (size_t i = 0; i < totals.written.size(); ++i) {
      ir::write_element(&totals.bytes[i * size], node.dtype,
                        fold(node, std::span(lanes).subspan(i * count, count), tree_.fold));
    }
  }

  void iterate(const Node& node) {
    const bool is_kernel = node.op == Op::Parallel && !in_kernel_;
    const bool is_watched = node.op == Op::Parallel && finds_races_;
    in_kernel_ |= is_kernel;
    if (is_watched) races_.begin_parallel();
    for_each_point(evaluate_all(node.shape), [&](const Point& point, int64_t /*position*/) {
      for (size_t i = 0; i < point.size(); ++i) {
        if (const ir::Atom* counter = node.symbols[i].atom()) symbols_[counter->id] = point[i];
      }
      if (is_watched) races_.begin_iteration();
      if (is_kernel) {
        std::erase_if(memories_, [&](const auto& entry) {
          return program_.buffers[entry.first].kind == Buffer::Kind::Local;
        });
      }
      run(node.body);
    });
    if (is_watched) races_.end_parallel();
    if (!is_kernel) return;
    in_kernel_ = false;
    histories_.clear();
  }

  void execute(const Node& node, const Operands& operands) {
    const auto raise = [&](Point values) {
      for (const ir::Expr& value : node.map.index) values.push_back(evaluate(value));
      fail(node.fault.kind, node.origin->describe(node.fault.filled(values)));
    };
    switch (node.op) {
      case Op::Store:
        access(node, operands, [&](char* address, int64_t position) {
          ir::write_element(address, node.dtype, operands[0]->bits[position]);
        });
        break;
      case Op::Atomic:
        access(node, operands, [&](char* address, int64_t position) {
          ir::write_element(
              address, node.dtype,
              update(node, operands[0]->bits[position], ir::read_element(address, node.dtype)));
        });
        break;
      case Op::Forget:
        memories_.erase(node.buffer);
        histories_.erase(program_.buffers[node.buffer].alias_class);
        makers_[node.buffer] = &node;
        break;
      case Op::Accumulate: accumulate(node, operands); break;
      case Op::Check:
        for (const Bits element : operands[0]->bits) {
          if (node.operands[0]->dtype == bool_ && element == 0) raise({});
          if (node.operands[0]->dtype == int64 && element != ir::kNoCulprit)
            raise({static_cast<int64_t>(element)});
        }
        break;
      case Op::Bind:
        symbols_[node.symbols[0].atom()->id] = static_cast<int64_t>(operands[0]->bits[0]);
        break;
      case Op::Require:
        if (evaluate(node.condition) == 0) raise({});
        break;
      case Op::Print:
        if (prints_ == Prints::Deliver) print(node, operands);
        break;
      case Op::Parallel:
      case Op::Loop: iterate(node); break;
      case Op::When:
        if (evaluate(node.condition) != 0) run(node.body);
        break;
      default: run(node.body);
    }
  }

  void run(const ir::Block& block) {
    std::unordered_map<ir::Value, const Node*> last_user;
    for (const Node* node : block) {
      for (const ir::Value operand : node->operands) last_user[operand] = node;
    }
    std::unordered_map<ir::Value, Elements> values;
    for (const Node* node : block) {
      Operands operands;
      for (const ir::Value operand : node->operands) operands.push_back(&values.at(operand));
      if (node->is_value()) {
        values[node] = compute(*node, operands);
      } else {
        execute(*node, operands);
      }
      for (const ir::Value operand : node->operands) {
        if (last_user[operand] == node) values.erase(operand);
      }
    }
  }

  const ir::Program& program_;
  std::span<const ir::ArrayView> arrays_;
  std::vector<int64_t>& symbols_;
  ir::ReductionTree tree_;
  bool finds_races_;
  Prints prints_;
  const Observer& observer_;
  std::map<int, Memory> memories_;
  /// By buffer, its last Forget.
  std::map<int, const Node*> makers_;
  bool in_kernel_ = false;
  RaceFinder races_;
  std::set<int> written_classes_;
  /// By alias class.
  std::map<int, Histories> histories_;
};

}  // namespace

std::vector<Memory> run(const ir::Program& program, std::span<const ir::ArrayView> arrays,
                        std::vector<int64_t>& symbols, ir::ReductionTree tree, Races races,
                        const Observer& observer, Prints prints) {
  const DefaultFloatEnvironment rounding;
  symbols.resize(std::max<size_t>(symbols.size(), program.symbol_count));
  return Interpreter(program, arrays, symbols, tree, races, observer, prints).run();
}

std::string format_position(size_t position, const std::vector<int64_t>& shape,
                            std::span<const int> order) {
  std::vector<int64_t> index(shape.size());
  for (int place = static_cast<int>(shape.size()) - 1; place >= 0; --place) {
    const int dim = ir::dim_at(order, place);
    index[dim] = static_cast<int64_t>(position % shape[dim]);
    position /= shape[dim];
  }
  return text("[", join(index), "]");
}

}  // namespace tegula::calculator
