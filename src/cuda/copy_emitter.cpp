// Prints asynchronous copies, and the loops that run them ahead; see cuda/copies.h.
#include "cuda/kernel_context.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;

namespace {

class PipelineEmitter {
 public:
  PipelineEmitter(KernelContext& context, const Node& loop, const Pipeline& pipeline)
      : c_(context),
        loop_(loop),
        pipeline_(pipeline),
        counter_(context.print(loop.symbols[0])),
        stage_(counter_ + "_stage") {}

  /// Starts the copies of the first iterations, one group for each.
  void fill() {
    if (!pipeline_.fixed.empty()) fetch(pipeline_.fixed, "0", "");
    if (pipeline_.streamed.empty()) {
      finish_copies(c_);
      return c_.out.line("sync_block();");
    }
    c_.loop("TEGULA_ROLLED", text("int early = 0; early < ", pipeline_.stages - 1, "; ++early"),
            [&] {
              fetch(pipeline_.streamed, "early", "early");
              c_.out.line("ptx::commit_copies();");
            });
    c_.out.line("int ", stage_, " = ", pipeline_.stages - 1, ";");
  }

  /// The barrier both shows this iteration's tiles to all, and frees the last one's for reuse.
  void advance() {
    if (pipeline_.streamed.empty()) return;
    c_.out.line("ptx::wait_for_copies<", pipeline_.stages - 2, ">();");
    c_.out.line("sync_block();");
    fetch(pipeline_.streamed, text(counter_, " + ", pipeline_.stages - 1), stage_);
    c_.out.line("ptx::commit_copies();");
    c_.out.line(stage_, " = ", stage_, " == ", pipeline_.stages - 1, " ? 0 : ", stage_, " + 1;");
    for (const Prefetch& prefetch : pipeline_.streamed) point_at(prefetch, stage_);
  }

 private:
  /// Hides the tile's name behind one for a stage of it.
  void point_at(const Prefetch& prefetch, const std::string& stage) {
    const int tile = c_.schedule.copies.tiles.at(prefetch.sweep).tile;
    c_.declare_local(
        tile, text("shared + (", stage, " == 0 ? ", c_.schedule.memory.buffers.at(tile).where,
                   " : ", prefetch.other_stages, " + (", stage, " - 1) * ",
                   passes::local_bytes(c_.program.buffers[tile]), ")"));
  }

  void fetch(const std::vector<Prefetch>& prefetches, const std::string& iteration,
             const std::string& stage) {
    c_.out.block(
        text("if (const int64_t ahead = ", iteration, "; ahead < ", c_.print(loop_.shape[0]), ")"),
        [&] {
          c_.out.line("const int64_t ", counter_, " = ahead;");
          for (const Prefetch& prefetch : prefetches) {
            if (!stage.empty()) point_at(prefetch, stage);
            const std::string all =
                join(prefetch.conditions, " && ", [&](const Expr& e) { return c_.print(e); });
            c_.out.block(all.empty() ? "" : text("if (", all, ")"), [&] {
              c_.schedule.copies.tiles.contains(prefetch.sweep) ? start_copy(c_, *prefetch.sweep)
                                                                : emit_sweeps(c_, {prefetch.sweep});
            });
          }
        });
  }

  KernelContext& c_;
  const Node& loop_;
  const Pipeline& pipeline_;
  std::string counter_, stage_;
};

}  // namespace

void start_copy(KernelContext& c, const Node& sweep) {
  const TileCopy& copy = c.schedule.copies.tiles.at(&sweep);
  const std::string source = c.pointer(copy.source);
  const std::string numbers =
      join(std::array{copy.start, copy.row_stride, copy.column_stride, copy.rows, copy.columns},
           ", ", [&](const Expr& e) { return c.print(e); });
  c.out.line("copy_tile<", c.schedule.threads(), ", ", passes::capacity_of(copy.rows), ", ",
             passes::capacity_of(copy.columns), ", ", copy.pitch, ">(", c.pointer(copy.tile), ", ",
             source, " + ", numbers, ");");
}

void finish_copies(KernelContext& c) {
  c.out.line("ptx::commit_copies();");
  c.out.line("ptx::wait_for_copies<0>();");
}

void emit_loop(KernelContext& c, const Node& loop, const std::function<void()>& body) {
  std::optional<PipelineEmitter> pipeline;
  if (c.schedule.copies.pipelines.contains(&loop))
    pipeline.emplace(c, loop, c.schedule.copies.pipelines.at(&loop)).fill();
  if (!loop.symbols[0].is_constant()) c.out.line("TEGULA_ROLLED");
  c.count_up(loop.symbols[0], loop.shape[0], [&] {
    if (pipeline) pipeline->advance();
    body();
  });
}

}  // namespace tegula::cuda
