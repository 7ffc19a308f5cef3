// All that the shared passes know of the hardware. They have no numbers of their own.
#pragma once

#include <array>

#include "ir/schedule.h"
#include "passes/machine.h"

namespace tegula::passes {

struct KernelFacts;

/// The levels of memory: a core's own cache, the shared cache, and main memory.
using ByLevel = std::array<double, 3>;

/// What things take on one core, while all are busy.
struct Rates {
  double instruction_ns;
  ByLevel byte_ns;
  /// For each jump to another place, which the prefetcher must find anew.
  ByLevel jump_ns;
  /// How many such jumps overlap where each element has an index of its own.
  double picks_at_once;
  /// The share of a cache that data can fill before some of them are pushed out.
  double usable_cache;
  double launch_ns, iteration_ns;
  /// A core reaches these rates only while it has this many iterations to switch between.
  double least_turns;
  /// The share of the shorter of computing and moving that does not hide behind the longer.
  double exposed_share;
  /// Rows that lie a multiple of this apart compete for the same sets of a cache.
  double set_span_bytes;

  // In instructions. For each run of vectors: its loop, a partial last one, and joining the lanes.
  double loop, tail, fold;
  /// For each call of the routine that transposes a matrix.
  double call;
  // For each vector: loading or storing its lanes one by one, picking them from each of a few
  // others, finding a run of them by division, and turning it in local memory.
  double by_lane, shuffle, division, transpose;
  /// Going one by one where the lanes lie a `short_run` or more apart.
  double by_far_lane;
  /// The elements of a column that are joined before their total goes to memory.
  double band;
  /// Longer columns than `band` cubed that lie side by side with nothing between their rows go as
  /// one run, if there are no more than this many.
  double widest_dense;
  /// For each element of a Scan and of a Sort.
  double scan, sort;
  /// The least for a step of a recurrence, which waits for the one before.
  double step;
  /// A tile is transposed only along sides of this many elements or more.
  int64_t shortest_side;
  /// A run of fewer elements than this is worth joining to its neighbours. Shuffles can do that for
  /// steps of up to `near_runs` such runs.
  double short_run, near_runs;
  /// A lane in the tail of joined runs takes as long as this many of them do by themselves.
  double tail_lane_runs;
  /// This many rows or more have their lanes folded in batches.
  double fewest_folded;
  /// Rows that were cut from ones up to this many times as wide still share their cache lines.
  double widest_source;
};

/// A value is stored where computing it again takes more instructions than these, for each vector.
struct StoragePrices {
  /// One with several users.
  double shared;
  /// One that is broadcast and owes nothing to a reduction, such as `exp(weight)`.
  double broadcast;
  /// One that is broadcast and comes from a reduction, such as a row's `rsqrt(mean)`.
  double row_value;
  /// What computing one again takes for each load that a `pad` or a `cat` then masks.
  int masked_load = 0;
  /// Whether a load that is broadcast, and contiguous along no dim, is copied first.
  bool keeps_strided = false;
};

/// What keeps compiling quick, and the passes linear in the size of a program.
struct Budget {
  /// In instructions.
  int largest_statement, largest_kernel;
  size_t most_statements;
  /// Composing maps that divide multiplies the size of the index, so only this many are chained.
  int deepest_division;
  /// How many earlier groups a statement tries, and how many a search for cycles visits.
  int recent_groups;
  size_t longest_search;
  /// Estimates within this ratio are a tie, which the plainer choice wins.
  double tie;
  /// In hope of the statements to come, those that share data first join at up to this ratio.
  double apart_ratio;
  /// A size class must save this ratio, and this much time, to be worth its kernels.
  double class_ratio, class_ns;
  /// Size classes are looked for up to tensors of this many elements.
  double largest_elements;
  /// A call with no tensor of this many elements is too small to say what matters. Its run-time
  /// sizes are scaled up until it has one.
  double telling_elements;
  /// Fusion provides for this many rows on each core, whatever the first call had.
  int rows_per_core;
};

/// How to find the first few keys of each row; see expand_selections.h.
struct Selection {
  bool by_reductions = false;
  /// Unless 0, a row is cut into chunks of at most this many keys. Less than half may be left.
  int64_t chunk = 0;
  /// Unless 0, chunks have just that many keys where they can, and start at multiples of this.
  int64_t alignment = 0;
};

struct Target {
  Machine machine;
  ir::ReductionTree tree;
  Rates rates;
  Budget budget;
  /// Storing a value between kernels.
  StoragePrices temporaries;
  /// Whether a scatter is better written in order by one thread for each slice than by atomics.
  bool orders_scatters = false;
  /// Whether it has instructions from e4m3fn and e5m2, and to them by nearest even and saturating.
  bool converts_fp8 = false;
  /// Whether its prelude rounds int32 to bf16 itself, to nearest even.
  bool converts_int32_to_bf16 = false;
  /// For a tree that folds neighbours: the widths of the branches that a reduction may be cut into,
  /// widest first; and that of the ones in which so many rows are totalled beside other work.
  std::vector<int64_t> branch_lanes = {};
  int64_t (*accumulated_lanes)(double rows, double row_elements) = nullptr;
  /// Whether rows that are contiguous along no dim of their reduction are first copied, and so are
  /// transposed once; see straighten_rows.h.
  bool straightens_rows = false;
  /// Whether layout gives independent kernels one launch, so that fusing them gains nothing.
  bool shares_launches = false;
  /// Whether a value that would need a kernel of its own may be computed by its readers instead.
  bool recomputes = false;
  /// Unless 0, the scan of a longer row is shared among iterations.
  int64_t longest_scan = 0;
  /// A run-time size up to this may get kernels that are for its traced value alone.
  int64_t longest_fixed_size = 0;
  /// The legal schedules that are worth weighing, the plainest first; at least one.
  std::vector<ir::Schedule> (*candidates)(const KernelFacts& kernel, const Target& target);
  Selection (*selection)(double row_length, int64_t count);
  /// For kernels that users write.
  ir::Schedule (*written)(const ir::Node& kernel, const Target& target);
  /// Null, or a pass that gives whole-tensor products other forms. It may reorder their sums.
  ir::Program (*plan_products)(const ir::Program& program, const Target& target) = nullptr;

  /// For the tuner: by kernel, the place in the ranking to take instead of the first.
  std::vector<int> ranks = {};
  /// For the fuzzer: makes every estimate, and every schedule, a matter of chance.
  std::optional<uint64_t> seed = {};
};

}  // namespace tegula::passes
