#include "cpu/memory_hints.h"

#include <algorithm>
#include <set>

#include "codegen/source.h"
#include "cpu/loop_nest.h"
#include "cpu/sweep_facts.h"
#include "passes/direction.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace ir;

namespace {

/// An output of this size would push all else out of a typical last-level cache, and its own start
/// too, so no reader loses by its bypassing the cache.
constexpr int64_t kStreamedBytes = int64_t{32} << 20;
/// Two tiles of each of a few buffers must fit in a core's share of the last-level cache. On Zen 3,
/// rows of this size still gained up to 7%.
constexpr int64_t kLargestPrefetchedBytes = int64_t{512} << 10;

/// A transposed copy and a reduction of columns prefetch for themselves.
bool takes_prefetches(const Program& program, const Node& sweep) {
  return !reduces_columns(sweep) && !transposed_copy(program, sweep);
}

/// Where `load` will be about a page later. A sweep that only reads is bound by how many lines are
/// on their way, and on Zen 3 sums from memory took up to 1.7 times as long without this.
Expr a_page_on(const Node& sweep, const Node& load, const Expr& offset, const LoopNest& loops,
               const Sizes& sizes) {
  const int64_t page = 4096 / itemsize(load.dtype);
  const auto length = static_cast<int64_t>(sizes.extent(sweep.shape[sweep.vector_axis]));
  if (length > 4 * page) return offset + page;
  // There may be gaps between the rows.
  const Expr row = sweep.vector_axis > 0 ? axes_of(sweep.shape)[sweep.vector_axis - 1] : 0;
  if (row.is_constant() || !depends_on(offset, row)) return loops.in_next_run(offset);
  return substitute(offset, row, row + (page - 1) / std::max<int64_t>(length, 1) + 1);
}

/// If a few of its size are in use.
bool comes_from_memory(const Buffer& buffer, const Sizes& sizes, const passes::Machine& machine) {
  return 4 * sizes.count(buffer.shape) * itemsize(buffer.dtype) >
         static_cast<double>(machine.shared_cache_bytes);
}

void plan_prefetches(const Program& program, const Block& block, const LoopNest& loops,
                     const Sizes& sizes, const passes::Machine& machine, bool is_in_loop,
                     MemoryHints& hints) {
  std::map<const Node*, double> bytes_issued;
  std::vector<std::pair<int, Expr>> seen;
  // By buffer: what a reduction would prefetch for itself, unless another sweep does.
  std::map<int, std::pair<const Node*, Prefetch>> alone;
  std::set<int> served;
  const bool transposes = std::ranges::any_of(block, [&](const Node* node) {
    return node->op == Op::Sweep && transposed_copy(program, *node);
  });
  for (const Node* sweep : block) {
    if (sweep->op != Op::Sweep) {
      plan_prefetches(program, sweep->body, loops.inside(*sweep), sizes, machine,
                      is_in_loop || sweep->op == Op::Loop, hints);
      continue;
    }
    if (!takes_prefetches(program, *sweep)) continue;
    for (const Node* node : sweep->body) {
      const std::optional<Expr> offset = contiguous_offset(program, *sweep, *node);
      // The sweep that prefetches may come before a Bind.
      if (!offset || !loops.steps(*offset) || contains(*offset, Atom::Kind::Loaded) ||
          std::ranges::count(seen, std::pair(node->buffer, *offset)) > 0)
        continue;
      seen.emplace_back(node->buffer, *offset);

      // Each other sweep takes a share in proportion to the time that it spends computing.
      const auto load_of = [&](const Node* host) {
        return (bytes_issued[host] + itemsize(node->dtype)) / vector_cost(*host);
      };
      const Node* host = nullptr;
      for (const Node* other : block) {
        const bool alike = other->op == Op::Sweep && other->shape == sweep->shape &&
                           other->vector_axis == sweep->vector_axis &&
                           takes_prefetches(program, *other);
        if (alike && other != sweep && (host == nullptr || load_of(other) < load_of(host)))
          host = other;
      }
      // The hardware's prefetcher follows neither the many short rows of a square, nor a loop's
      // jumps.
      if (host == nullptr && (transposes || is_in_loop)) host = sweep;
      // Main memory cannot feed one sweep more than a line for each vector. On Zen 5, sharing the
      // rest made the backward of a layer norm up to 1.16 times as fast, but 0.94 from a cache.
      if (is_in_loop && load_of(sweep) < load_of(host) &&
          (bytes_issued[host] + itemsize(node->dtype)) * machine.lanes > machine.line_bytes &&
          comes_from_memory(program.buffers[node->buffer], sizes, machine))
        host = sweep;
      const Expr bytes = element_count(passes::capacity_of(sweep->shape)) * itemsize(node->dtype);
      const Expr fits = at_least(kLargestPrefetchedBytes, bytes);
      if (host == nullptr && node->op == Op::Load && any_node(sweep->body, Op::Reduce)) {
        alone.try_emplace(
            node->buffer, sweep,
            Prefetch{node->buffer, a_page_on(*sweep, *node, *offset, loops, sizes), 1});
      }
      if (host == nullptr || fits == 0) continue;
      served.insert(node->buffer);
      bytes_issued[host] += itemsize(node->dtype);
      const bool comes_later = std::ranges::find(block, host) < std::ranges::find(block, sweep);
      hints.prefetches[host].push_back(
          {node->buffer, comes_later ? *offset : loops.in_next_run(*offset), fits});
    }
  }
  for (const auto& [buffer, own] : alone) {
    if (!served.contains(buffer)) hints.prefetches[own.first].push_back(own.second);
  }
}

/// For a block of columns, whose rows lie apart. With few of them, most rows ahead would be past
/// the last, so each prefetches along itself.
void plan_row_prefetches(const Program& program, const Block& block, const Sizes& sizes,
                         MemoryHints& hints) {
  constexpr int64_t kRowsAhead = 8, kBytesAhead = 512;
  for (const Node* sweep : block) {
    if (sweep->op == Op::When) plan_row_prefetches(program, sweep->body, sizes, hints);
    if (sweep->op != Op::Sweep || sweep->shape.size() != 2 || !takes_prefetches(program, *sweep))
      continue;
    const Expr row = axes_of(sweep->shape)[0];
    for (const Node* node : sweep->body) {
      const std::optional<Expr> offset = contiguous_offset(program, *sweep, *node);
      if (!offset || row.is_constant() || !depends_on(*offset, row)) continue;
      const Expr ahead = sizes.of(sweep->shape[0]) <= 2 * kRowsAhead
                             ? *offset + kBytesAhead / itemsize(node->dtype)
                             : substitute(*offset, row, row + kRowsAhead);
      hints.prefetches[sweep].push_back({node->buffer, ahead, 1});
    }
  }
}

/// For rows that lie in many short pieces, as the channels of a batch of small images do. The
/// pieces of the next rows lie beside them.
void plan_piece_prefetches(const Program& program, const Node& parallel, MemoryHints& hints) {
  constexpr int64_t kRowsAhead = 2;
  constexpr double kLongestPieceBytes = 1024;
  for_each_node(parallel.body, [&](const Node& sweep) {
    if (sweep.op != Op::Sweep || sweep.vector_axis == 0 || !takes_prefetches(program, sweep))
      return;
    const Expr row = axes_of(sweep.shape)[sweep.vector_axis - 1];
    for (const Node* node : sweep.body) {
      if (node->op != Op::Load || row.is_constant() || !node->indices().empty() ||
          program.buffers[node->buffer].kind == Buffer::Kind::Local)
        continue;
      const passes::Access access{node->buffer, node->map};
      const Expr offset = offset_of(program, access);
      const std::optional<Expr> step = slope(offset, row);
      const passes::Stride along =
          passes::strides_of(program, access, parallel.note->sizes[0]).at(sweep.vector_axis);
      const double size = itemsize(node->dtype);
      if (step && *step != 0 && along.divides() && along.step == 1 &&
          along.run * size <= kLongestPieceBytes && along.jump * size > kLongestPieceBytes)
        hints.prefetches[&sweep].push_back({node->buffer, offset + *step * kRowsAhead, 1});
    }
  });
}

/// Whether the start of `output` has left the cache by the time that the kernel ends.
Expr is_pushed_out(const Program& program, const Node& parallel, const Buffer& output,
                   const passes::Machine& machine) {
  std::set<int> alike;
  int64_t widest = itemsize(output.dtype);
  int64_t together = 0;
  for_each_node(parallel.body, [&](const Node& node) {
    if (node.buffer < 0 || !node.indices().empty()) return;
    const Buffer& other = program.buffers[node.buffer];
    if (other.kind == Buffer::Kind::Local || other.shape != output.shape ||
        std::ranges::count(other.strides, 0) > 0)
      return;
    // For int8 beside bf16, counting the wider output saved 5%.
    if (node.op == Op::Store) widest = std::max<int64_t>(widest, itemsize(other.dtype));
    if (alike.insert(node.buffer).second) together += itemsize(other.dtype);
  });
  // Some caches keep a part of a stream that is only a little too long for them.
  const int64_t overflowing = std::max(machine.shared_cache_bytes, kStreamedBytes) * 3 / 2;
  return at_least(element_count(output.shape),
                  std::min(kStreamedBytes / widest, overflowing / std::max(together, widest)));
}

void plan_streams(const Program& program, const Node& parallel, const passes::Machine& machine,
                  MemoryHints& hints) {
  for_each_node(parallel.body, [&](const Node& sweep) {
    for (const Node* node : sweep.op == Op::Sweep ? sweep.body : Block()) {
      if (node->buffer < 0) continue;
      const Buffer& buffer = program.buffers[node->buffer];
      const auto [entry, is_new] = hints.streamed.try_emplace(node->buffer);
      Expr& condition = entry->second;
      if (is_new && node->op == Op::Store && buffer.kind != Buffer::Kind::Local)
        condition = is_pushed_out(program, parallel, buffer, machine);
      const std::optional<Expr> offset = contiguous_offset(program, sweep, *node);
      // A buffer that the kernel reads is in the cache anyway, and so, often, is an argument.
      const bool is_fresh = node->op == Op::Store && buffer.kind != Buffer::Kind::Argument;
      condition =
          is_fresh && offset
              ? min(condition, codegen::alignment_condition(
                                   *offset, axes_of(sweep.shape)[sweep.vector_axis], machine.lanes))
              : 0;
    }
  });
  std::erase_if(hints.streamed, [](const auto& entry) { return entry.second == 0; });
}

}  // namespace

MemoryHints plan_memory_hints(const Program& program, const Node& parallel,
                              const passes::Machine& machine) {
  MemoryHints hints;
  // These prefetch their own operands, and their tiles are blocks of columns.
  const auto takes_columns = [](const Node& node) {
    return node.op == Op::Matmul || (node.op == Op::Sweep && reduces_columns(node));
  };
  if (any_node(parallel.body, takes_columns)) {
    plan_row_prefetches(program, parallel.body, parallel.note->sizes[0], hints);
  } else {
    plan_prefetches(program, parallel.body, LoopNest().inside(parallel), parallel.note->sizes[0],
                    machine, false, hints);
  }
  plan_piece_prefetches(program, parallel, hints);
  plan_streams(program, parallel, machine, hints);
  return hints;
}

}  // namespace tegula::cpu
