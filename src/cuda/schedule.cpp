#include "cuda/schedule.h"

#include <algorithm>
#include <bit>

#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// Static shared memory ends at 48 KB, and reductions need a little.
constexpr int64_t kMostSharedBytes = int64_t{40} << 10;

/// The least power of two that reaches `count`, but at most `limit`, which a run-time count gets.
int power_of_two_for(const Expr& count, int limit) {
  const int64_t wanted = std::clamp<int64_t>(count.constant().value_or(limit), 1, limit);
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(wanted)));
}

struct Use {
  const Node* sweep;
  const Node* access;
};

/// How many elements each thread would hold, if all uses give each element to the same thread.
std::optional<int64_t> private_slots(const std::vector<Use>& uses) {
  const Use& write = uses.front();
  const bool same_thread = std::ranges::all_of(uses, [&](const Use& use) {
    return use.access->map == write.access->map && use.access->shape == use.sweep->shape &&
           !ThreadMap(*use.sweep).across_columns;
  });
  return same_thread ? ThreadMap(*write.sweep).slots().constant() : std::nullopt;
}

}  // namespace

ThreadMap::ThreadMap(const Node& sweep)
    : across_columns(sweep.vector_axis + 1 != static_cast<int>(sweep.shape.size())) {
  for (const Expr& extent : sweep.shape) outer.push_back(passes::capacity_of(extent));
  const Expr length = outer.back();
  outer.pop_back();
  pack = across_columns ? kPackSize : power_of_two_for(length, kPackSize);
  threads_along = power_of_two_for(ceil_div(length, pack), kBlockThreads);
  if (across_columns) {
    // A whole warp across the columns keeps loads coalesced, if there are that many.
    threads_along =
        std::min(threads_along, kBlockThreads / power_of_two_for(element_count(outer), 32));
  }
  outer_steps = ceil_div(element_count(outer), threads_across());
  inner_steps = ceil_div(length, threads_along * pack);
}

LocalMemory place_locals(const Program& program, const Block& sweeps) {
  std::map<int, std::vector<Use>> uses;
  for_each_node(sweeps, [&](const Node& sweep) {
    for (const Node* node : sweep.op == Op::Sweep ? sweep.body : Block()) {
      if (node->buffer >= 0 && program.buffers[node->buffer].kind == Buffer::Kind::Local)
        uses[node->buffer].push_back({&sweep, node});
    }
  });

  LocalMemory memory;
  int64_t registers = 0;
  for (const auto& [id, list] : uses) {
    const Buffer& buffer = program.buffers[id];
    const Expr bytes = passes::local_bytes(buffer);
    const std::optional<int64_t> slots = private_slots(list);
    const int64_t words = slots.value_or(0) * (itemsize(buffer.dtype) == 8 ? 2 : 1);
    if (slots && registers + words <= kMostKeptRegisters) {
      memory.buffers[id] = {Placement::Kind::Registers, std::max<int64_t>(*slots, 1)};
      registers += words;
    } else if (bytes.is_constant() &&
               memory.shared_bytes + bytes.constant_term() <= kMostSharedBytes) {
      memory.buffers[id] = {Placement::Kind::Shared, memory.shared_bytes};
      memory.shared_bytes += bytes.constant_term();
    } else {
      memory.buffers[id] = {Placement::Kind::Scratch, memory.scratch_bytes};
      memory.scratch_bytes = memory.scratch_bytes + bytes;
    }
  }
  return memory;
}

}  // namespace tegula::cuda
