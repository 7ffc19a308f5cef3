#include "cuda/local_memory.h"

#include <algorithm>

#include "cuda/gpu.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// How many registers of each thread may hold values between ordinary sweeps.
constexpr int kMostKeptRegisters = 64;
/// A kernel without matmuls waits on device memory, and needs several blocks on a multiprocessor.
int64_t streaming_shared_bytes(int architecture) {
  constexpr int64_t kBlocks = 4, kLeastBytes = int64_t{40} << 10, kOwnBytes = int64_t{3} << 10;
  return std::max(most_shared_bytes(architecture) / kBlocks - kOwnBytes, kLeastBytes);
}

/// How many elements each thread would hold, if all uses give each element to the same thread.
std::optional<int64_t> private_slots(const Block& body, const std::vector<Use>& uses,
                                     const Fragments& fragments) {
  const auto is_ordinary = [&](const Use& use) {
    return use.step->op == Op::Sweep && !fragments.sweeps.contains(use.step) &&
           passes::row_routine_in(*use.step) == nullptr && use.access->indices().empty() &&
           use.access->op != Op::Atomic && use.access->shape == use.step->shape;
  };
  const auto write =
      std::ranges::find(uses, Op::Store, [](const Use& use) { return use.access->op; });
  if (write == uses.end() || !std::ranges::all_of(uses, is_ordinary)) return std::nullopt;
  const auto map_of = [&](const Use& use) {
    return ThreadMap(*use.step, fragments.grid.threads());
  };
  const ThreadMap map = map_of(*write);
  const auto varies = [&](const Expr& index) { return varies_within(body, index); };
  if (map.across_columns || std::ranges::any_of(write->access->map.index, varies))
    return std::nullopt;

  // Under a smaller domain, only the identity is sure to stay one-to-one over the larger.
  const auto is_identity = [](const Use& use) {
    std::vector<Expr> index = use.access->map.index;
    std::erase(index, Expr(0));
    return index == axes_of(use.access->shape);
  };
  const auto zeros_of = [](const Use& use) {
    std::vector<bool> zeros;
    for (const Expr& index : use.access->map.index) zeros.push_back(index == 0);
    return zeros;
  };
  const bool same_thread = std::ranges::all_of(uses, [&](const Use& use) {
    return map_of(use) == map &&
           (use.access->map == write->access->map ||
            (is_identity(use) && is_identity(*write) && zeros_of(use) == zeros_of(*write)));
  });
  return same_thread ? map.slots().constant() : std::nullopt;
}

}  // namespace

LocalMemory place_locals(const Program& program, const Block& body, const Uses& uses,
                         const Fragments& fragments, int architecture) {
  const std::set<int> staged = staged_buffers(body);
  const int64_t limit =
      staged.empty() ? streaming_shared_bytes(architecture) : most_shared_bytes(architecture);
  std::vector<int> order;
  for (const auto& [id, list] : uses) {
    if (!fragments.buffers.contains(id)) order.push_back(id);
  }
  std::ranges::stable_partition(order, [&](int id) { return staged.contains(id); });

  LocalMemory memory;
  int64_t registers = 0;
  for (const int id : order) {
    const Buffer& buffer = program.buffers[id];
    const Expr bytes = passes::local_bytes(buffer);
    const std::optional<int64_t> slots = private_slots(body, uses.at(id), fragments);
    const int64_t words = slots.value_or(0) * (itemsize(buffer.dtype) == 8 ? 2 : 1);
    if (slots && registers + words <= kMostKeptRegisters) {
      memory.buffers[id] = {Placement::Kind::Registers, std::max<int64_t>(*slots, 1)};
      registers += words;
    } else if (bytes.is_constant() &&
               std::max<int64_t>(bytes.constant_term(), 16) <= limit - memory.shared_bytes) {
      memory.buffers[id] = {Placement::Kind::Shared, memory.shared_bytes};
      // Even an empty buffer needs an address.
      memory.shared_bytes += std::max<int64_t>(bytes.constant_term(), 16);
    } else {
      memory.buffers[id] = {Placement::Kind::Scratch, memory.scratch_bytes};
      memory.scratch_bytes = memory.scratch_bytes + bytes;
    }
  }
  return memory;
}

}  // namespace tegula::cuda
