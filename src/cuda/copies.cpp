#include "cuda/copies.h"

#include <algorithm>

#include "cuda/gpu.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// Each block on a multiprocessor also takes this much, for the system and for reductions.
constexpr int64_t kBlockOverheadBytes = 3 << 10;

std::optional<TileCopy> as_tile_copy(const Program& program, const Block& body, const Node& sweep) {
  if (sweep.body.size() != 2 || sweep.body[0]->op != Op::Load) return std::nullopt;
  const Node &load = *sweep.body[0], &store = *sweep.body[1];
  const std::optional<Strided> from = as_strided(program, load), to = as_strided(program, store);
  if (!from || !to || to->start != 0 || to->strides.back() != 1 ||
      program.buffers[load.buffer].kind == Buffer::Kind::Local ||
      is_written_in(program, body, load.buffer))
    return std::nullopt;
  const std::vector<Expr>& strides = program.buffers[store.buffer].strides;
  const bool has_rows = sweep.shape.size() == 2;
  return TileCopy{.source = load.buffer,
                  .tile = store.buffer,
                  .start = from->start,
                  .row_stride = has_rows ? from->strides[0] : 0,
                  .column_stride = from->strides.back(),
                  .rows = has_rows ? sweep.shape[0] : 1,
                  .columns = sweep.shape.back(),
                  .pitch = *max(strides[0], strides[1]).constant()};
}

class Pipeliner {
 public:
  Pipeliner(const Program& program, const Node& loop, const std::set<const Node*>& stagings,
            const Copies& copies)
      : program_(program), loop_(loop), stagings_(stagings), copies_(copies) {
    find(loop.body, {}, false);
  }

  Pipeline pipeline;

 private:
  /// `may_skip` if a When around `block` can differ between iterations.
  void find(const Block& block, std::vector<Expr> conditions, bool may_skip) {
    for (const Node* node : block) {
      if (node->op == Op::Require) conditions.push_back(node->condition);
      if (node->op == Op::When) {
        conditions.push_back(node->condition);
        find(node->body, conditions, may_skip || depends_on(node->condition, loop_.symbols[0]));
        conditions.pop_back();
      }
      if (!stagings_.contains(node)) continue;
      const auto mentions = [&](const auto& test) {
        return any_node({node}, [&](const Node& part) {
          return std::ranges::any_of(expressions_of(part), test);
        });
      };
      const auto is_loaded = [&](const Expr& e) { return varies_within(loop_.body, e); };
      const auto is_stale = [&](const Node& read) {
        return read.op == Op::Load && is_written_in(program_, loop_.body, read.buffer);
      };
      if (std::ranges::any_of(conditions, is_loaded) || mentions(is_loaded) ||
          any_node(node->body, is_stale))
        continue;
      if (!may_skip && !mentions([&](const Expr& e) { return depends_on(e, loop_.symbols[0]); })) {
        pipeline.fixed.push_back({node, conditions});
      } else if (copies_.tiles.contains(node)) {
        pipeline.streamed.push_back({node, conditions});
      }
    }
  }

  const Program& program_;
  const Node& loop_;
  const std::set<const Node*>& stagings_;
  const Copies& copies_;
};

/// Two stages if they fit at all, and more while a second block still fits beside this one. A loop
/// that also reduces takes long over each turn, and gains more from a third block.
void add_stages(const Program& program, const Node& loop, const Copies& copies, int architecture,
                Pipeline& pipeline, int64_t& shared_bytes) {
  const auto bytes_of = [&](const Prefetch& prefetch) {
    return *passes::local_bytes(program.buffers[copies.tiles.at(prefetch.sweep).tile]).constant();
  };
  int64_t stage_bytes = 0;
  for (const Prefetch& prefetch : pipeline.streamed) stage_bytes += bytes_of(prefetch);
  const int most_stages = any_node(loop.body, Op::Reduce) ? 2 : 4;
  const int64_t limit = most_shared_bytes(architecture);
  while (stage_bytes > 0 && pipeline.stages < most_stages &&
         shared_bytes + pipeline.stages * stage_bytes <=
             (pipeline.stages == 1 ? limit : (limit - kBlockOverheadBytes) / 2))
    ++pipeline.stages;
  if (pipeline.stages == 1) pipeline.streamed.clear();
  for (Prefetch& prefetch : pipeline.streamed) {
    prefetch.other_stages = shared_bytes;
    shared_bytes += (pipeline.stages - 1) * bytes_of(prefetch);
  }
}

}  // namespace

Copies plan_copies(const Program& program, const Block& body, const Uses& uses, int architecture,
                   LocalMemory& memory) {
  Copies copies;
  std::set<const Node*> stagings;
  // A staged buffer is written by one sweep, and then read by a Matmul in the same block.
  for (const int id : staged_buffers(body)) {
    const Use& first = uses.at(id).front();
    const Node& sweep = *first.step;
    if (!first.access->writes() || !memory.is_in(Placement::Kind::Shared, id) ||
        element_count(passes::capacity_of(sweep.shape)) == 0 ||
        std::ranges::count_if(sweep.body, &Node::is_statement) > 1)
      continue;
    stagings.insert(&sweep);
    if (const std::optional<TileCopy> copy = as_tile_copy(program, body, sweep))
      copies.tiles.emplace(&sweep, *copy);
  }
  for_each_node(body, [&](const Node& loop) {
    if (loop.op != Op::Loop || loop.symbols[0].is_constant()) return;
    Pipeline pipeline = Pipeliner(program, loop, stagings, copies).pipeline;
    add_stages(program, loop, copies, architecture, pipeline, memory.shared_bytes);
    for (const auto* list : {&pipeline.fixed, &pipeline.streamed}) {
      for (const Prefetch& prefetch : *list) copies.prefetched.insert(prefetch.sweep);
      if (!list->empty()) copies.pipelines[&loop] = pipeline;
    }
  });
  return copies;
}

}  // namespace tegula::cuda
