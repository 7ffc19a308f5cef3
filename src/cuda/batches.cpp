#include "cuda/batches.h"

#include <algorithm>

#include "cuda/emit.h"
#include "cuda/thread_map.h"
#include "ir/schedule.h"
#include "passes/statement.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// A kernel that moves more takes twenty times as long as its launch.
constexpr double kMostBytes = 128 << 20;
/// Each block looks for its own among them.
constexpr size_t kMostParts = 64;
/// Of the distinct kernels of a batch. NVRTC takes about a second for this much.
constexpr size_t kMostSourceBytes = 48 << 10;

/// What will be one launch.
struct Launch {
  Block kernels = {};
  bool takes_more = false;
  size_t words = kFixedWords;
  std::set<std::string> sources = {};

  size_t source_bytes() const {
    size_t bytes = 0;
    for (const std::string& source : sources) bytes += source.size();
    return bytes;
  }
};

class Batcher {
 public:
  Batcher(Builder& builder, int architecture)
      : builder_(builder), architecture_(architecture), sizes_(builder.program().hints) {}

  void run(const Block& block) {
    const bool has_several = std::ranges::count(block, Op::Parallel, &Node::op) > 1;
    for (const Node* step : block) {
      if (step->is_value()) continue;
      if (has_several && step->op == Op::Parallel && is_small(*step)) {
        place(*step);
        continue;
      }
      flush();
      if (step->op == Op::Loop || step->op == Op::When) {
        builder_.add_region(*step, [&] { Batcher(builder_, architecture_).run(step->body); });
      } else {
        passes::add_step(builder_, *step);
      }
    }
    flush();
  }

 private:
  const Program& program() const { return builder_.program(); }

  bool is_small(const Node& kernel) const {
    double bytes = 0;
    for (const auto* reached : {&kernel.note->workload.read, &kernel.note->workload.written}) {
      for (const auto& [id, elements] : *reached) {
        const Buffer& buffer = program().buffers[id];
        if (buffer.kind == Buffer::Kind::Local) continue;
        bytes +=
            std::min(sizes_.extent(elements), sizes_.count(buffer.shape)) * itemsize(buffer.dtype);
      }
    }
    // Prints, and the checks that guard later kernels, keep their places.
    return bytes <= kMostBytes && !any_node(kernel.body, Op::Print) &&
           !any_node(kernel.body, Op::Require);
  }

  /// In the earliest launch that has room, after all that it depends on.
  void place(const Node& kernel) {
    std::vector<std::pair<int, bool>> accesses;
    for_each_node(kernel.body, [&](const Node& node) {
      if (node.buffer >= 0)
        accesses.emplace_back(program().buffers[node.buffer].alias_class, node.writes());
    });
    size_t position = 0;
    for (const auto& [alias_class, writes] : accesses)
      position = std::max(position, (writes ? after_use_ : after_write_)[alias_class]);

    Launch own{{&kernel}};
    if (!any_node(kernel.body, Op::Matmul)) {
      const codegen::KernelCode code = emit(program(), kernel, architecture_);
      own = {{&kernel}, code.scratch_bytes == 0, kFixedWords + words_in_batch(code), {code.source}};
    }
    const auto has_room = [&](const Launch& launch) {
      const bool is_known = launch.sources.contains(*own.sources.begin());
      return launch.takes_more && launch.kernels.size() < kMostParts &&
             launch.words + own.words - kFixedWords <= kMostWords &&
             (is_known || launch.source_bytes() + own.source_bytes() <= kMostSourceBytes);
    };
    while (position < launches_.size() && !(own.takes_more && has_room(launches_[position])))
      ++position;
    if (position == launches_.size()) {
      launches_.push_back(std::move(own));
    } else {
      launches_[position].kernels.push_back(&kernel);
      launches_[position].words += own.words - kFixedWords;
      launches_[position].sources.merge(own.sources);
    }
    for (const auto& [alias_class, writes] : accesses) {
      after_use_[alias_class] = std::max(after_use_[alias_class], position + 1);
      if (writes) after_write_[alias_class] = position + 1;
    }
  }

  static std::shared_ptr<const KernelNote> note_for(const Block& kernels) {
    const KernelNote& first = *kernels[0]->note;
    const auto note = std::make_shared<KernelNote>(
        KernelNote{first.why_apart, first.sizes, first.size_class,
                   Schedule{.tiling = Schedule::Tiling::Batch, .blocks = {std::ssize(kernels)}},
                   first.choice});
    Workload& all = note->workload;
    for (const Node* kernel : kernels) {
      const Workload& own = kernel->note->workload;
      for (const auto& [id, elements] : own.read) all.read[id] = all.read[id] + elements;
      for (const auto& [id, elements] : own.written) all.written[id] = all.written[id] + elements;
      all.operations = all.operations + own.operations;
      const std::string schedule = to_string(kernel->note->schedule.value());
      if (std::ranges::count(note->why_chosen, schedule) == 0) note->why_chosen.push_back(schedule);
    }
    return note;
  }

  void flush() {
    for (const Launch& launch : launches_) {
      const Block& kernels = launch.kernels;
      builder_.add(kernels.size() == 1
                       ? *kernels[0]
                       : Node{.op = Op::Batch, .body = kernels, .note = note_for(kernels)});
    }
    launches_.clear();
    after_use_.clear();
    after_write_.clear();
  }

  Builder& builder_;
  int architecture_;
  Sizes sizes_;
  std::vector<Launch> launches_;
  /// By alias class, the first launch that comes after all its uses, and after all its writes.
  std::map<int, size_t> after_use_, after_write_;
};

}  // namespace

Program batch_kernels(const Program& program, int architecture) {
  Builder builder(program.empty_copy());
  Batcher(builder, architecture).run(program.body);
  return builder.finish();
}

}  // namespace tegula::cuda
