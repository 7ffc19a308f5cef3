#include "cpu/layout.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "passes/materialize.h"
#include "passes/rows.h"

namespace tegula::cpu {

using namespace ir;
using namespace passes;

namespace {

/// Reloading a kept value costs about as much as a load and a widening.
constexpr StoragePolicy kKeep = {Buffer::Kind::Local, 2, 2};
/// Beyond the cache, a round trip to memory costs as much as a few transcendental functions.
constexpr StoragePolicy kStream = {Buffer::Kind::Local, 40, 40};
/// Half of a typical L2 cache; the rows being loaded and stored need the rest.
constexpr int64_t kMostKeptBytes = int64_t{512} << 10;

using Sweep = std::vector<Statement>;

bool reduces(const Sweep& sweep) {
  return std::ranges::any_of(sweep, [](const Statement& s) { return s.reduce != nullptr; });
}

class BlockLayout {
 public:
  BlockLayout(Builder& builder, int lanes) : builder_(builder), lanes_(lanes) {}

  void run(const Block& block, const StoragePolicy& policy) {
    for (Statement& statement :
         statements_of(builder_.build_block([&] { materialize(builder_, block, policy); }))) {
      place(std::move(statement));
    }
    for (const Sweep& sweep : sweeps_) {
      for (const Statement& statement : sweep) {
        for (const Access& read : statement.reads) {
          if (!is_written_in(sweep, read.buffer)) read_across_sweeps_.insert(read.buffer);
        }
      }
    }
    for (const Sweep& sweep : sweeps_) add_sweep(sweep);
  }

 private:
  Program& program() { return builder_.program(); }
  bool is_local(int buffer) { return program().buffers[buffer].kind == Buffer::Kind::Local; }

  static bool is_written_in(const Sweep& sweep, int buffer) {
    return std::ranges::any_of(sweep, [&](const Statement& s) { return s.root->buffer == buffer; });
  }

  /// Puts the statement in the earliest sweep that its dependences allow.
  void place(Statement statement) {
    Sweep* earliest = nullptr;
    for (auto sweep = sweeps_.rbegin(); sweep != sweeps_.rend(); ++sweep) {
      bool joins = sweep->front().domain() == statement.domain();
      bool depends = false;
      for (const Statement& other : *sweep) {
        const bool both_reduce = other.reduce != nullptr && statement.reduce != nullptr;
        if (both_reduce && other.reduce->order != statement.reduce->order) joins = false;
        // A reduction's write has a smaller domain than any other access, so it never matches.
        for (const auto& [first, second] : conflicts(program(), other, statement)) {
          depends = true;
          joins = joins && first == second;
        }
      }
      if (joins) earliest = &*sweep;
      if (depends) break;
    }
    (earliest != nullptr ? *earliest : sweeps_.emplace_back()).push_back(std::move(statement));
  }

  /// The offsets that the sweep reaches at each point. Its own local buffers come last, once they
  /// have strides.
  std::vector<Expr> offsets_of(const Sweep& sweep, bool with_own_locals) {
    std::vector<Expr> offsets;
    for (const Statement& statement : sweep) {
      for (const Access& access : statement.accesses()) {
        const bool is_own = is_local(access.buffer) && is_written_in(sweep, access.buffer);
        if (is_own && !(with_own_locals && read_across_sweeps_.contains(access.buffer))) continue;
        offsets.push_back(offset_of(program(), access));
      }
    }
    return offsets;
  }

  /// Rough instructions per element with lanes along `dim`.
  double cost_along(const Sweep& sweep, const std::vector<Expr>& offsets, size_t dim) const {
    constexpr double kFoldCost = 20;
    const Shape& domain = sweep.front().domain();
    const bool is_reduced = reduces(sweep) && dim + 1 == domain.size();
    const Expr coordinate = axis(static_cast<int>(dim), domain[dim]);
    const double extent = nominal_count({&domain[dim], 1});

    double per_vector = 0;
    double per_run = 0;
    for (const Statement& statement : sweep) {
      per_vector += statement.cost;
      if (statement.reduce != nullptr)
        (is_reduced ? per_run : per_vector) += is_reduced ? kFoldCost : 2;
    }
    for (const Expr& offset : offsets) {
      // An index that divides the coordinate is mostly contiguous or constant, but takes checking.
      const std::optional<Expr> step = slope(offset, coordinate);
      if (!step) per_vector += lanes_ / 2.0;
      if (step && *step != 0 && *step != 1 && *step != -1) per_vector += 2.0 * lanes_;
    }
    return (std::ceil(extent / lanes_) * per_vector + per_run) / extent;
  }

  /// The order of the dims in the loop nest, and the vector axis's place in it.
  std::pair<std::vector<int>, int> choose_order(const Sweep& sweep) {
    const std::vector<Expr> offsets = offsets_of(sweep, false);
    const int rank = static_cast<int>(sweep.front().domain().size());
    std::vector<int> order(rank);
    std::iota(order.begin(), order.end(), 0);
    int best = rank - 1;
    for (int dim = rank - 2; dim >= 0; --dim) {
      if (cost_along(sweep, offsets, dim) < cost_along(sweep, offsets, best)) best = dim;
    }
    if (best == rank - 1) return {order, best};
    const int place = reduces(sweep) ? rank - 2 : rank - 1;
    std::rotate(order.begin() + best, order.begin() + best + 1, order.begin() + place + 1);
    return {order, place};
  }

  /// A local buffer is laid out in the order of the loops that write it.
  void set_local_strides(const Sweep& sweep, const std::vector<int>& order) {
    for (const Statement& statement : sweep) {
      if (!statement.write || !is_local(statement.write->buffer)) continue;
      Buffer& buffer = program().buffers[statement.write->buffer];
      Expr stride = 1;
      for (size_t k = buffer.shape.size(); k-- > 0;) {
        buffer.strides[order[k]] = stride;
        stride = stride * buffer.shape[order[k]];
      }
    }
  }

  /// The sweep's loops, with contiguous neighbours merged, as a map to its own domain.
  IndexMap loop_nest(const Sweep& sweep, const std::vector<int>& order) {
    const IndexMap ordered = IndexMap::permutation(sweep.front().domain(), order);
    std::vector<Expr> values = offsets_of(sweep, true);
    for (const Statement& statement : sweep) {
      values.insert(values.end(), statement.index_values.begin(), statement.index_values.end());
    }
    for (Expr& value : values) value = substitute_axes(value, ordered.index);

    const Shape& domain = ordered.domain;
    const size_t kept_rank = domain.size() - (reduces(sweep) ? 1 : 0);
    Shape merged;
    for (size_t dim = 0; dim < domain.size(); ++dim) {
      const bool has_extent_one = dim > 0 && (domain[dim - 1] == 1 || domain[dim] == 1);
      if (dim == 0 || dim >= kept_rank || has_extent_one ||
          !can_merge_dims(values, domain, dim - 1)) {
        merged.emplace_back(1);
      }
      merged.back() = merged.back() * domain[dim];
    }
    if (merged.empty()) merged.emplace_back(1);
    if (!reduces(sweep)) return compose(IndexMap::reshape(merged, domain), ordered);

    // The reduced dim stays apart, even where zero extents would let a reshape mix it in.
    IndexMap nest =
        IndexMap::reshape({merged.begin(), merged.end() - 1}, {domain.begin(), domain.end() - 1});
    nest.index.push_back(axis(static_cast<int>(nest.domain.size()), domain.back()));
    nest.domain.push_back(domain.back());
    return compose(nest, ordered);
  }

  void add_sweep(const Sweep& sweep) {
    const auto [order, vector_place] = choose_order(sweep);
    set_local_strides(sweep, order);
    const IndexMap nest = loop_nest(sweep, order);
    const int from_end = static_cast<int>(order.size()) - vector_place;

    std::vector<std::pair<Access, Value>> stored;
    const Rebuilder::Forward forward = [&](int buffer, const IndexMap& map) -> Value {
      const auto found = std::find_if(stored.rbegin(), stored.rend(), [&](const auto& entry) {
        return entry.first.buffer == buffer;
      });
      return found != stored.rend() && found->first.map == map ? found->second : nullptr;
    };
    const Node region{.op = Op::Sweep,
                      .shape = nest.domain,
                      .vector_axis = static_cast<int>(nest.domain.size()) - from_end};
    builder_.add_region(region, [&] {
      for (const Statement& statement : sweep) {
        IndexMap kept = nest;
        if (statement.reduce != nullptr) {
          kept.domain.pop_back();
          kept.index.pop_back();
        }
        Rebuilder rebuilder(builder_, statement, Rebuilder::Broadcasts::Flatten, forward);
        const Value result = rebuilder.operand(kept);
        const std::optional<Access>& write = statement.write;
        if (write) stored.push_back({{write->buffer, compose(kept, write->map)}, result});
        if (!write || !is_local(write->buffer) || read_across_sweeps_.contains(write->buffer)) {
          rebuilder.root(kept, result);
        }
      }
    });
  }

  Builder& builder_;
  int lanes_;
  std::vector<Sweep> sweeps_;
  std::set<int> read_across_sweeps_;
};

void add_block(Builder& builder, const Block& block, int lanes, const StoragePolicy& policy) {
  Block straight;
  for (const Node* node : block) {
    if (!node->is_region()) {
      straight.push_back(node);
      continue;
    }
    BlockLayout(builder, lanes).run(std::exchange(straight, {}), policy);
    builder.add_region(*node, [&] { add_block(builder, node->body, lanes, policy); });
  }
  BlockLayout(builder, lanes).run(straight, policy);
}

Expr kept_bytes(const Program& program, const Block& block) {
  Expr bytes;
  for_each_node(block, [&](const Node& node) {
    if (node.op != Op::Store || program.buffers[node.buffer].kind != Buffer::Kind::Local) return;
    bytes = bytes + local_bytes(program.buffers[node.buffer]);
  });
  return bytes;
}

Block choose_schedule(Builder& builder, const Block& body, int lanes) {
  const auto schedule = [&](const StoragePolicy& policy) {
    return builder.build_block([&] { add_block(builder, body, lanes, policy); });
  };
  const Block keep = schedule(kKeep);
  const Expr bytes = kept_bytes(builder.program(), keep);
  const Expr fits = at_least(kMostKeptBytes, bytes);
  if (fits == 1) return keep;
  const Block stream = schedule(kStream);
  if (kept_bytes(builder.program(), stream) == bytes) return keep;
  if (fits == 0) return stream;
  return builder.build_block([&] {
    builder.add({.op = Op::When, .condition = fits, .body = keep});
    builder.add({.op = Op::When, .condition = 1 - fits, .body = stream});
  });
}

}  // namespace

int vector_cost(const Node& sweep) {
  int cost = 1;
  for (const Node* node : sweep.body) {
    if (node->op != Op::Constant)
      cost += node->op == Op::Elementwise ? info(node->primitive).cost : 1;
  }
  return cost;
}

Expr local_bytes(const Buffer& buffer) {
  constexpr int64_t kCacheLine = 64;
  return ceil_div(element_count(buffer.shape) * itemsize(buffer.dtype), kCacheLine) * kCacheLine;
}

Program layout(const Program& program, int lanes) {
  Builder builder(program.empty_copy());
  rewrite_block(builder, program.body, [&](const Node& /*original*/, Node node) {
    if (node.op == Op::Parallel) node.body = choose_schedule(builder, node.body, lanes);
    return builder.add(std::move(node));
  });
  return builder.finish();
}

}  // namespace tegula::cpu
