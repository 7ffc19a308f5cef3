// Turns the tile values of each parallel iteration into sweeps (see passes/sweeps.h) for one block.
// A row is kept on chip while it fits in registers and shared memory, and streamed when it does
// not.
#include "cuda/schedule.h"
#include "cuda/sink_binds.h"
#include "cuda/staging.h"
#include "cuda/target.h"
#include "passes/rows.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// Each thread works out its row's scalars for itself, which costs less than a barrier.
constexpr StoragePolicy kKeep = {Buffer::Kind::Local, 2, 40, 60};
/// A GPU does some hundred operations in the time of one round trip to memory.
constexpr StoragePolicy kStream = {Buffer::Kind::Local, 100, 100, 100};

/// The accesses that would not be coalesced, with a little extra for threads that a short dim
/// idles.
double cost_along(const Sweep& sweep, std::span<const Expr> offsets, size_t dim) {
  const Shape& domain = sweep.front().domain();
  double cost = 0;
  for (const Expr& offset : offsets) {
    const std::optional<Expr> step = slope(offset, axis(static_cast<int>(dim), domain[dim]));
    if (step && *step != 0 && *step != 1 && *step != -1) ++cost;
  }
  return nominal_count({&domain[dim], 1}) == 1 ? cost + static_cast<double>(offsets.size()) : cost;
}

Block choose_schedule(Builder& builder, const Block& body, int architecture) {
  // An odd pitch spreads a column of a staged tile over all the banks of shared memory. Fragments
  // can spread only to sweeps whose dims are still rows and columns.
  const bool multiplies = any_node(body, Op::Matmul);
  const SweepRules rules = {cost_along, 1, matmul_rules(), multiplies};
  Block keep = make_sweeps(builder, body, kKeep, rules);
  if (multiplies) return separate_staging(builder, keep);
  if (Schedule(builder.program(), keep, architecture).memory.scratch_bytes == 0) return keep;
  return make_sweeps(builder, body, kStream, rules);
}

}  // namespace

const Target& target() {
  // Two packs for each thread keep enough loads in flight, and a warp spans a block of columns.
  static constexpr Target kTarget = {.tree = kTree,
                                     .tile_elements = 2 * kTree.lanes,
                                     .transpose_block = 64,
                                     .column_block = 32,
                                     .enough_iterations = 32,
                                     .short_reduction = kTree.chunk,
                                     .matmul_tile = matmul_tile};
  return kTarget;
}

Program layout(const Program& tiled, int architecture) {
  return rewrite_kernels(sink_binds(tiled), [&](Builder& builder, const Block& body) {
    return choose_schedule(builder, body, architecture);
  });
}

}  // namespace tegula::cuda
