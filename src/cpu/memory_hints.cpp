#include "cpu/memory_hints.h"

#include <algorithm>

#include "codegen/source.h"
#include "cpu/layout.h"
#include "passes/materialize.h"

namespace tegula::cpu {

using namespace ir;

namespace {

/// An output of this size would push all else out of a typical last-level cache, and its own start
/// too, so no reader loses by its bypassing the cache.
constexpr int64_t kStreamedBytes = int64_t{32} << 20;
/// Two tiles of each of a few buffers must fit in the L2 cache.
constexpr int64_t kLargestPrefetchedBytes = int64_t{128} << 10;

/// A transposed copy and a reduction of columns prefetch for themselves.
bool takes_prefetches(const Program& program, const Node& sweep) {
  return sweep.vector_axis + 1 == std::ssize(sweep.shape) && !transposed_copy(program, sweep);
}

/// The counters of the loops around a block, each with its value in the block's next run.
using NextRun = std::vector<std::pair<Expr, Expr>>;

NextRun next_run_of(const Node& region) {
  NextRun next;
  Expr carry = 1;
  // Beyond two dims, a carry is too rare to matter.
  for (size_t dim = region.symbols.size(); dim-- > 0 && next.size() < 2;) {
    const Expr& counter = region.symbols[dim];
    if (counter.is_constant()) continue;
    if (!next.empty()) next[0].second = choose(carry, 0, next[0].second);
    next.emplace_back(counter, counter + carry);
    carry = at_least(counter + 1, region.shape[dim]);
  }
  return next;
}

Expr in_next_run(const Expr& e, const NextRun& next) {
  return substitute(e, [&](const Atom& atom) -> std::optional<Expr> {
    for (const auto& [counter, value] : next) {
      if (atom.kind == Atom::Kind::Counter && atom.id == counter.atom()->id) return value;
    }
    return std::nullopt;
  });
}

void plan_prefetches(const Program& program, const Block& block, const NextRun& next,
                     MemoryHints& hints) {
  std::map<const Node*, double> bytes_issued;
  std::vector<std::pair<int, Expr>> seen;
  const bool transposes = std::ranges::any_of(block, [&](const Node* node) {
    return node->op == Op::Sweep && transposed_copy(program, *node);
  });
  for (const Node* sweep : block) {
    if (sweep->op != Op::Sweep) {
      plan_prefetches(program, sweep->body, sweep->op == Op::Loop ? next_run_of(*sweep) : next,
                      hints);
      continue;
    }
    if (!takes_prefetches(program, *sweep)) continue;
    for (const Node* node : sweep->body) {
      const std::optional<Expr> offset = contiguous_offset(program, *sweep, *node);
      // The sweep that prefetches may come before a Bind.
      if (!offset || next.empty() || !depends_on(*offset, next[0].first) ||
          contains(*offset, Atom::Kind::Loaded) ||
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
      // The short rows of a square are too many for the hardware's prefetcher.
      if (host == nullptr && transposes) host = sweep;
      const Expr bytes = element_count(passes::capacity_of(sweep->shape)) * itemsize(node->dtype);
      const Expr fits = at_least(kLargestPrefetchedBytes, bytes);
      if (host == nullptr || fits == 0) continue;
      bytes_issued[host] += itemsize(node->dtype);
      const bool comes_later = std::ranges::find(block, host) < std::ranges::find(block, sweep);
      hints.prefetches[host].push_back(
          {node->buffer, comes_later ? *offset : in_next_run(*offset, next), fits});
    }
  }
}

void plan_streams(const Program& program, const Node& parallel, int lanes, MemoryHints& hints) {
  for_each_node(parallel.body, [&](const Node& sweep) {
    for (const Node* node : sweep.op == Op::Sweep ? sweep.body : Block()) {
      if (node->buffer < 0) continue;
      const Buffer& buffer = program.buffers[node->buffer];
      const Expr is_large =
          at_least(element_count(buffer.shape) * itemsize(buffer.dtype), kStreamedBytes);
      Expr& condition = hints.streamed.try_emplace(node->buffer, is_large).first->second;
      const std::optional<Expr> offset = contiguous_offset(program, sweep, *node);
      // A buffer that the kernel reads is in the cache anyway, and so, often, is an argument.
      const bool is_fresh = node->op == Op::Store && buffer.kind != Buffer::Kind::Argument;
      condition = is_fresh && offset
                      ? min(condition, codegen::alignment_condition(
                                           *offset, axes_of(sweep.shape)[sweep.vector_axis], lanes))
                      : 0;
    }
  });
  std::erase_if(hints.streamed, [](const auto& entry) { return entry.second == 0; });
}

}  // namespace

std::optional<Expr> contiguous_offset(const Program& program, const Node& sweep, const Node& node) {
  if (node.buffer < 0 || node.shape != sweep.shape || !node.indices().empty()) return std::nullopt;
  const Buffer& buffer = program.buffers[node.buffer];
  const Expr offset = dot(node.map.index, buffer.strides);
  const bool is_contiguous = slope(offset, axes_of(sweep.shape)[sweep.vector_axis]) == 1;
  return buffer.kind != Buffer::Kind::Local && is_contiguous ? std::optional(offset) : std::nullopt;
}

MemoryHints plan_memory_hints(const Program& program, const Node& parallel, int lanes) {
  MemoryHints hints;
  // A product prefetches for itself.
  if (!any_node(parallel.body, Op::Matmul))
    plan_prefetches(program, parallel.body, next_run_of(parallel), hints);
  plan_streams(program, parallel, lanes, hints);
  return hints;
}

}  // namespace tegula::cpu
